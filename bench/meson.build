cli_deps = [
  dependency('CLI11', required: get_option('cli'), include_type: 'system'),
  dependency('nlohmann_json', version: '>=3.11', required: get_option('cli'), include_type: 'system'),
]
with_cli = cli_deps[0].found() and cli_deps[1].found()
if not with_cli
  subdir_done()
endif

# The command and the measurement scripts both take the named workloads from this file.
configure_file(
  input: 'benchmark/workloads_json.h.in',
  output: 'workloads_json.h',
  configuration: {'WORKLOADS': import('fs').read('workloads.json')},
)

railio_command = executable(
  'railio',
  files(
    'benchmark/child_target.cpp',
    'benchmark/initiator.cpp',
    'benchmark/pool.cpp',
    'benchmark/protocol.cpp',
    'benchmark/ranks.cpp',
    'benchmark/report.cpp',
    'benchmark/rounds.cpp',
    'benchmark/scratch_file.cpp',
    'benchmark/series.cpp',
    'benchmark/series_report.cpp',
    'benchmark/stream.cpp',
    'benchmark/sweep.cpp',
    'benchmark/target.cpp',
    'benchmark/target_client.cpp',
    'benchmark/usage.cpp',
    'benchmark/workload.cpp',
    'command/bench_arguments.cpp',
    'command/bench_command.cpp',
    'command/common/settings.cpp',
    'command/doctor.cpp',
    'command/main.cpp',
    'command/node_commands.cpp',
    'command/topo.cpp',
  ),
  dependencies: [railio_dep, fmt_dep, cli_deps],
  install: true,
  install_dir: for_wheel ? package_dir / 'bin' : get_option('bindir'),
  install_rpath: for_wheel ? '' : '$ORIGIN' / '..' / get_option('libdir'),
)

if not for_wheel
  executable('host-ceiling', 'measure/baselines/host_ceiling.cpp', dependencies: threads_dep)
endif

if not for_wheel
  executable(
    'c-overhead',
    'measure/baselines/c_overhead.cpp',
    dependencies: railio_dep,
    link_with: railio_c,
    build_by_default: false,
  )
endif
