# Reads the arrays of a layout, the dict in which serving/_layout.py hands a checked record to the kernels.


cdef inline void* address(dict layout, str name, str dtype, Py_ssize_t least_size) except? NULL:
    """The array's data. The caller keeps the layout alive."""
    array = layout[name]
    flags = array.flags
    if array.dtype != dtype or array.size < least_size or not (flags.c_contiguous and flags.aligned):
        raise ValueError(f"The layout's {name!r} must hold {least_size} contiguous values of type {dtype}.")
    return <void*><size_t>array.__array_interface__["data"][0]
