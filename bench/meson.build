cli_deps = [
  dependency('CLI11', required: get_option('cli'), include_type: 'system'),
  dependency('nlohmann_json', version: '>=3.11', required: get_option('cli'), include_type: 'system'),
]
with_cli = cli_deps[0].found() and cli_deps[1].found()
if not with_cli
  subdir_done()
endif

railio_command = executable(
  'railio',
  files(
    'bench_arguments.cpp',
    'bench_command.cpp',
    'child_target.cpp',
    'doctor.cpp',
    'initiator.cpp',
    'main.cpp',
    'node_commands.cpp',
    'pool.cpp',
    'protocol.cpp',
    'ranks.cpp',
    'remote.cpp',
    'report.cpp',
    'rounds.cpp',
    'series.cpp',
    'series_report.cpp',
    'stream.cpp',
    'sweep.cpp',
    'target.cpp',
    'topo.cpp',
    'usage.cpp',
    'workload.cpp',
  ),
  dependencies: [railio_dep, fmt_dep, cli_deps],
  install: true,
  install_dir: for_wheel ? package_dir / 'bin' : get_option('bindir'),
  install_rpath: for_wheel ? '' : '$ORIGIN' / '..' / get_option('libdir'),
)

if not for_wheel
  executable('host-ceiling', 'baselines/host_ceiling.cpp', dependencies: threads_dep)
endif
