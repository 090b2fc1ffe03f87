tests_option = get_option('tests').require(
  with_rdma and with_gpu,
  error_message: 'the tests need the features rdma and gpu',
)
catch2_dep = dependency('catch2', required: tests_option, include_type: 'system')
with_tests = catch2_dep.found()
if not with_tests
  subdir_done()
endif

# The simulators copy much, so they are built as the product is.
simulators = static_library(
  'simulators',
  files(
    'gpu/kernel_on_cpu.cpp',
    'gpu/stand_in.cpp',
    'gpu/stand_in_library.cpp',
    'sim/fabric.cpp',
    'sim/host.cpp',
    'sim/profile.cpp',
    'sim/transport.cpp',
    'sim/world.cpp',
    'support/layouts.cpp',
    'support/plugin_backend.cpp',
  ),
  dependencies: internals_dep,
)

# Catch2's macros take far longer to optimise than they then save.
unoptimised = ['optimization=0']
harness = static_library(
  'harness',
  files('support/bed.cpp', 'support/check.cpp', 'support/main.cpp'),
  dependencies: [internals_dep, catch2_dep],
  # Catch2 v2 puts its runner only where it is first included.
  override_options: unoptimised + ['unity=off'],
)
harness_dep = declare_dependency(link_with: [harness, simulators], dependencies: [internals_dep, catch2_dep])

suite = executable(
  'railio-tests',
  files(
    'conformance/bad_input.cpp',
    'conformance/gpu_memory.cpp',
    'conformance/lifetimes.cpp',
    'conformance/notifications.cpp',
    'conformance/transfers.cpp',
    'gpu/paths.cpp',
    'gpu/vendor_libraries.cpp',
    'rdma/data_path.cpp',
    'rdma/setup.cpp',
    'tcp/connections.cpp',
    'tcp/frames.cpp',
    'unit/bookkeeping.cpp',
    'unit/formats.cpp',
    'unit/interleavings.cpp',
    'unit/options.cpp',
    'unit/planner.cpp',
  ),
  cpp_args: '-DRAILIO_SOURCE_ROOT="@0@"'.format(meson.project_source_root()),
  cpp_pch: 'pch/precompiled.h',
  dependencies: harness_dep,
  override_options: unoptimised,
)
allocations = executable(
  'railio-allocation-tests',
  'unit/allocations.cpp',
  dependencies: harness_dep,
  override_options: unoptimised,
)

# These need nothing of the machine, and are what the sanitizers run.
with_gpu_memory = '[conformance],[gpu-conformance]'
runs = {
  'unit': ['[unit]'],
  'interleavings': ['[interleavings]'],
  'control plane and frames': ['[tcp]'],
  'IPv6': ['--needs', 'ipv6', '[ipv6]'],
  'RDMA on simulated NICs': ['[rdma]'],
  'GPU paths on the stand-in': ['[gpu]'],
  'conformance on tcp': ['--bed', 'tcp', with_gpu_memory],
  'conformance on tcp, HIP stand-in': ['--bed', 'tcp', '--gpu', 'hip', '[gpu-conformance]'],
  'conformance on a plugged-in backend': ['--bed', 'plugin', '[conformance]'],
}
foreach nic, gpu : {
  'mlx5': 'cuda',
  'bnxt_re': 'hip',
  'ionic': 'hip',
  'irdma': 'cuda',
  'infiniband': 'cuda',
  'minimal': 'hip',
}
  runs += {f'conformance on simulated @nic@': ['--bed', f'sim:@nic@', '--gpu', gpu, with_gpu_memory]}
endforeach
foreach name, arguments : runs
  test(name, suite, args: arguments, suite: 'portable', timeout: 900)
endforeach
test('allocations', allocations, suite: 'portable', timeout: 900)

# These libraries may bring their own libstdc++, so their folder is for these tests alone.
with_libraries = 'LD_LIBRARY_PATH=${RAILIO_TESTS_GPU_LIBRARIES:-${LD_LIBRARY_PATH:-}} exec "$0" "$@"'
foreach library : ['hip', 'nvrtc']
  test(
    f'the real @library@ library',
    find_program('sh'),
    args: ['-c', with_libraries, suite, '--needs', library, f'[real-@library@]'],
    suite: 'system',
    timeout: 300,
  )
endforeach
test(
  'conformance on tcp, real GPU',
  suite,
  args: ['--needs', 'gpu', '--gpu', 'real', '[gpu-conformance]'],
  suite: 'system',
  timeout: 900,
)
test(
  'conformance on RDMA devices, real GPU',
  suite,
  args: ['--needs', 'gpu', '--needs', 'nic', '--bed', 'rdma', '--gpu', 'real', '[gpu-conformance]'],
  suite: 'system',
  timeout: 900,
)
foreach vendor : ['cuda', 'hip']
  test(
    f'declarations against the headers of @vendor@',
    find_program('gpu/check-declarations'),
    args: [vendor, cpp.cmd_array()],
    suite: 'system',
    timeout: 300,
  )
endforeach

readme_example = custom_target(
  input: '../README.md',
  output: 'readme_example.cpp',
  command: ['sed', '-n', '/^```cpp$/,/^```$/{/^```/!p}', '@INPUT@'],
  capture: true,
)
test(
  'the example in the README',
  executable('readme-example', readme_example, dependencies: railio_dep, override_options: unoptimised + ['unity=off']),
  suite: 'system',
)

if with_cli
  test(
    'railio bench',
    find_program('python3'),
    args: files('cli/test_bench.py'),
    env: {'RAILIO_TESTS_COMMAND': railio_command.full_path()},
    depends: railio_command,
    suite: 'system',
    timeout: 900,
  )
  test(
    'conformance on RDMA devices or Soft-RoCE',
    find_program('rdma/on-devices'),
    args: [suite, railio_command],
    suite: 'system',
    is_parallel: false,
    timeout: 1200,
  )
endif
