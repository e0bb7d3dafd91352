project('ccce', 'c', 'cython',
  version: '0.2.0',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)
cc = meson.get_compiler('c')

checks = get_option('bounds_checks') ? 'True' : 'False'
add_project_arguments(
  '-I', meson.project_source_root() / 'src',
  '-Xlanguage_level=3', '-Xwraparound=False', '-Xcdivision=True',
  '-Xboundscheck=' + checks, '-Xinitializedcheck=' + checks,
  language: 'cython',
)

install_subdir('src/ccce', install_dir: py.get_install_dir())
subdir('src/ccce/_kernels')
py.extension_module('capi', 'src/ccce/capi.pyx', subdir: 'ccce', install: true)
