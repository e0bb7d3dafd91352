project('team_probe', 'c', 'cython')

py = import('python').find_installation(pure: false)
kernels = run_command(py, '-c',
  'import ccce, os; print(os.path.join(os.path.dirname(ccce.__file__), "_kernels"))', check: true,
)
py.extension_module('team_probe', 'team_probe.pyx', c_args: '-I' + kernels.stdout().strip(), install: true)
