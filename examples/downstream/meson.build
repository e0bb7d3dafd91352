project('ccce-downstream', 'c', 'cython')

# Cython finds ccce/capi.pxd in the installed package. There is no header to include and no library to link.
py = import('python').find_installation(pure: false)
py.extension_module('ccce_downstream', 'ccce_downstream.pyx', install: true)
