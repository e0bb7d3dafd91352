# Each family lists its kernels as {source name: precisions}.
families = {}
both = ['f32', 'f64']
subdir('cluster')
subdir('combine')
subdir('serving')

gnu_prefix = cc.get_id() == 'clang-cl' ? '/clang:' : ''
variants = {'baseline': []}
tuning = []
if cc.get_id() != 'msvc'
  # Kernels never read errno or trap, and either would keep loops scalar.
  tuning = ['-fno-math-errno', '-fno-trapping-math', '-ffp-contract=fast']
  if host_machine.cpu_family() == 'x86_64' and get_option('cpu_variants')
    avx2 = ['-mavx2', '-mfma']
    variants += {
      'avx2': avx2,
      'avx512': avx2 + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mprefer-vector-width=512'],
    }
  endif
endif

headers = include_directories('.')
libraries = [cc.find_library('m', required: false), dependency('numpy')]

# One copy of Cython's memoryview code serves every module.
shared = ['--shared=ccce._kernels._cyutility']
py.extension_module('_cyutility',
  custom_target(output: '_cyutility.c', command: [find_program('cython'), 'generate-shared', '@OUTPUT@']),
  subdir: 'ccce/_kernels', install: true,
)
foreach name : ['cpu', 'distinct_rows', 'thread_team']
  py.extension_module(name, 'common' / name + '.pyx',
    cython_args: name == 'distinct_rows' ? shared : [],  # the others have no memoryview
    include_directories: headers, subdir: 'ccce/_kernels/common', install: true,
  )
endforeach

# Variant folders have no __init__.py, so package walkers never import code that the CPU cannot run.
foreach variant, variant_flags : variants
  flags = []
  foreach flag : variant_flags + tuning
    flags += gnu_prefix + flag
  endforeach
  foreach family, kernels : families
    # NumPy's C declarations, which scoring uses, need Cython's type inference.
    inference = family == 'cluster' ? ['-Xinfer_types=False'] : []
    foreach kernel, precisions : kernels
      foreach precision : precisions
        name = '@0@_@1@_@2@'.format(kernel, precision, variant)
        py.extension_module(name, family / kernel + '.pyx',
          cython_args: shared + inference + ['--module-name', 'ccce._kernels.@0@.@1@'.format(variant, name)],
          c_args: flags + ['-DCCCE_PRECISION=' + precision],
          include_directories: headers, dependencies: libraries,
          subdir: 'ccce/_kernels' / variant, install: true,
        )
      endforeach
    endforeach
  endforeach
endforeach
