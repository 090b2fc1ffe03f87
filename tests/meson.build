# bench/run takes the baselines too, and builds no tests.
if with_gpu
  test_kernels = [device_code, files('backends/gpu/test_kernels.cu')]
  test_kernel_code = static_library(
    'test-kernels',
    custom_target(
      input: test_kernels,
      output: 'test_kernel_code.cpp',
      command: [embed_kernel, 'embed', 'test_kernel_code', '@OUTPUT@', gpu_compilers, '--', '@INPUT@'],
    ),
    dependencies: internals_dep,
    build_by_default: false,
  )
  executable(
    'railio-gpu-baselines',
    'backends/gpu/baselines.cpp',
    link_with: test_kernel_code,
    dependencies: internals_dep,
    build_by_default: not for_wheel,
  )
endif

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
stand_in_calls = files('backends/gpu/stand_in_library.cpp', 'backends/gpu/stand_in_sharing.cpp', 'backends/gpu/stand_in_streams.cpp')
stand_in = static_library(
  'stand-in',
  [files('backends/gpu/kernel_on_cpu.cpp', 'backends/gpu/stand_in.cpp'), stand_in_calls],
  # A kernel's threads run one by one, which unoptimised takes the sanitizers minutes.
  cpp_args: ['-O2', '-fno-strict-aliasing'],
  dependencies: internals_dep,
  pic: true,
)
subdir('backends/gpu/driver')
simulators = static_library(
  'simulators',
  files(
    'fuzz/channels.cpp',
    'fuzz/lanes.cpp',
    'fuzz/parsers.cpp',
    'sim/channel_scenario.cpp',
    'sim/cluster.cpp',
    'sim/fabric.cpp',
    'sim/faults.cpp',
    'sim/host.cpp',
    'sim/pipes.cpp',
    'sim/profile.cpp',
    'sim/qp_rules.cpp',
    'sim/request.cpp',
    'sim/retry_scenario.cpp',
    'sim/scenario.cpp',
    'sim/transport.cpp',
    'sim/world.cpp',
    'support/layouts.cpp',
    'support/plugin_backend.cpp',
    'support/random_bytes.cpp',
  ),
  link_with: stand_in,
  dependencies: internals_dep,
)

simulate = executable(
  'railio-simulate',
  files('sim/bystanders.cpp', 'sim/checks.cpp', 'sim/figures.cpp', 'sim/main.cpp', 'sim/posting.cpp', 'sim/workers.cpp'),
  link_with: simulators,
  dependencies: internals_dep,
)

if get_option('fuzz')
  executable(
    'railio-fuzz',
    'fuzz/entry.cpp',
    link_args: '-fsanitize=fuzzer',
    link_with: simulators,
    dependencies: internals_dep,
  )
endif

# Catch2's macros take far longer to optimise than they then save.
unoptimised = ['optimization=0']
harness = static_library(
  'harness',
  files('support/bed.cpp', 'support/check.cpp', 'support/main.cpp', 'support/source_root.cpp'),
  cpp_args: '-DRAILIO_CHECKOUT="@0@"'.format(meson.project_source_root()),
  dependencies: [internals_dep, catch2_dep],
  # Catch2 v2 puts its runner only where it is first included.
  override_options: unoptimised + ['unity=off'],
)
harness_dep = declare_dependency(link_with: [harness, simulators, test_kernel_code], dependencies: [internals_dep, catch2_dep])

unit_tests = files(
  'control/formats.cpp',
  'engine/api/options.cpp',
  'engine/events/duplicate_filter.cpp',
  'engine/lease/claims.cpp',
  'engine/lease/lease_table.cpp',
  'engine/memory/host_copy.cpp',
  'engine/memory/revocation.cpp',
  'engine/memory/slot_pool.cpp',
  'engine/plan/overlap.cpp',
  'engine/plan/planner.cpp',
  'engine/ring/credit_ring.cpp',
  'engine/ring/ring_stores.cpp',
  'engine/routing/lanes.cpp',
  'engine/runtime/monitor.cpp',
  'engine/transfer/operation.cpp',
  'engine/transport/peer_context.cpp',
  'engine/transport/rail_table.cpp',
  'engine/transport/remote_region.cpp',
  'engine/transport/submission_ledger.cpp',
  'engine/transport/workers.cpp',
)
suite = executable(
  'railio-tests',
  unit_tests,
  files(
    'backends/gpu/after.cpp',
    'backends/gpu/application.cpp',
    'backends/gpu/kernel.cpp',
    'backends/gpu/mapping.cpp',
    'backends/gpu/paths.cpp',
    'backends/gpu/registration.cpp',
    'backends/gpu/vendor_libraries.cpp',
    'backends/rdma/data_path.cpp',
    'backends/rdma/doctor.cpp',
    'backends/rdma/nics.cpp',
    'backends/rdma/packing.cpp',
    'backends/rdma/rails.cpp',
    'backends/rdma/rings.cpp',
    'backends/rdma/setup.cpp',
    'backends/rdma/verbs_contract.cpp',
    'backends/shm/one_copy.cpp',
    'backends/shm/sharing.cpp',
    'backends/tcp/channel_peer.cpp',
    'backends/tcp/connections.cpp',
    'backends/tcp/frames.cpp',
    'backends/tcp/links.cpp',
    'conformance/atomics.cpp',
    'conformance/bad_input.cpp',
    'conformance/channel_ends.cpp',
    'conformance/channels.cpp',
    'conformance/files.cpp',
    'conformance/gpu_memory.cpp',
    'conformance/leases.cpp',
    'conformance/lifetimes.cpp',
    'conformance/mapped_files.cpp',
    'conformance/notifications.cpp',
    'conformance/outages.cpp',
    'conformance/scopes.cpp',
    'conformance/transfers.cpp',
    'faults/interleavings.cpp',
    'faults/new_rails.cpp',
    'faults/peers.cpp',
    'faults/rails.cpp',
    'faults/seeds.cpp',
    'fuzz/replay.cpp',
    'process/channels.cpp',
    'process/churn.cpp',
    'process/faults.cpp',
    'topology/ranking.cpp',
    'topology/sessions.cpp',
    'vm/disks.cpp',
    'vm/faults.cpp',
    'vm/setup.cpp',
  ),
  cpp_pch: 'pch/precompiled.h',
  dependencies: harness_dep,
  override_options: unoptimised,
)
other_process = executable(
  'railio-test-peer',
  'process/peer.cpp',
  link_with: simulators,
  dependencies: internals_dep,
  override_options: unoptimised,
)
# A program of its own, since it replaces operator new.
allocations = executable(
  'railio-allocation-tests',
  ['faults/exceptions.cpp', 'support/allocator.cpp', 'engine/transfer/allocations.cpp'],
  dependencies: harness_dep,
  override_options: unoptimised,
)

# These need nothing of the machine, and are what the sanitizers run.
everything = '[conformance],[channels],[gpu-conformance]'
runs = {
  'unit': ['[unit]'],
  'interleavings': ['[interleavings]'],
  'faults, one at a time': ['[faults]'],
  'fault scenarios from seeds': ['[seeds]'],
  'real processes on tcp': ['--bed', 'tcp', '[process]'],
  'real processes on shm': ['--bed', 'shm', '[process]'],
  'real processes on the mapped path': ['--bed', 'shm', '--memory', 'gpu', '[process]'],
  'real processes with allocated memory': ['--bed', 'shm', '--memory', 'allocated', '[process]'],
  'control plane and frames': ['[tcp]'],
  'shared memory': ['[shm]'],
  'one copy on the host': ['[one-copy]'],
  'callers that borrow a worker': ['[lending]'],
  'copy threads': ['[copy-threads]'],
  'scribbling on shared memory': ['[scribbling]'],
  'IPv6': ['--needs', 'ipv6', '[ipv6]'],
  'NUMA placement': ['--needs', 'two-cpus', '[two-cpus]'],
  'RDMA on simulated NICs': ['[rdma]'],
  'GPU paths on the stand-in': ['[gpu],[gpu-dmabuf]'],
  'conformance on tcp': ['--bed', 'tcp', everything],
  'conformance on shm': ['--bed', 'shm', '[conformance],[gpu-conformance]'],
  'conformance on the mapped path': ['--bed', 'shm', '--memory', 'gpu', '[conformance]'],
  'conformance with allocated memory': ['--bed', 'shm', '--memory', 'allocated', '[conformance]'],
  'files on tcp': ['--bed', 'tcp', '[files]'],
  'files on shm': ['--bed', 'shm', '[files]'],
  'files on simulated mlx5': ['--bed', 'sim:mlx5', '[files]'],
  'files on a plugged-in backend': ['--bed', 'plugin', '[files]'],
  'conformance with files on tcp': ['--bed', 'tcp', '--memory', 'file', '[conformance]'],
  'conformance with files on shm': ['--bed', 'shm', '--memory', 'file', '[conformance]'],
  'conformance with files on simulated mlx5': ['--bed', 'sim:mlx5', '--memory', 'file', '[conformance]'],
  'conformance with files and no io_uring': ['--bed', 'shm', '--memory', 'file', '--io-uring', 'false', '[conformance],[files]'],
  'channels on shm': ['--bed', 'shm', '[channels]'],
  'conformance on tcp, HIP stand-in': ['--bed', 'tcp', '--gpu', 'hip', '[gpu-conformance],[gpu-dmabuf]'],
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
  runs += {f'conformance on simulated @nic@': ['--bed', f'sim:@nic@', '--gpu', gpu, everything + ',[verbs]']}
endforeach
foreach nic, memory : {'mlx5': 'host', 'minimal': 'host', 'ionic': 'gpu'}
  runs += {
    f'conformance when packed, simulated @nic@': [
      ['--bed', f'sim:@nic@', '--path', 'packed', '--memory', memory, '[conformance],[gpu-conformance]'],
    ],
  }
endforeach
# The sanitizers leave out the runs that take the same code as another, and TSan those that have one
# thread, or that race on purpose.
repeats = ['conformance on tcp, HIP stand-in', 'conformance on the mapped path', 'real processes on the mapped path']
repeats += ['conformance when packed, simulated minimal', 'conformance when packed, simulated ionic']
repeats += ['conformance on a plugged-in backend', 'files on a plugged-in backend']
repeats += ['conformance with files on shm', 'conformance with files on simulated mlx5', 'conformance with files and no io_uring']
foreach nic : ['bnxt_re', 'ionic', 'irdma', 'infiniband', 'minimal']
  repeats += f'conformance on simulated @nic@'
endforeach
not_for_tsan = ['scribbling on shared memory', 'unit', 'faults, one at a time', 'fault scenarios from seeds']
# Each end maps a ring at its own address, so TSan cannot see that the ring orders a transfer's bytes.
not_for_tsan += ['conformance on shm', 'shared memory', 'one copy on the host', 'files on shm']
not_for_tsan += ['conformance with allocated memory', 'real processes with allocated memory']
# Other runs show TSan the same threads in far less time.
not_for_tsan += ['RDMA on simulated NICs', 'conformance with files on tcp']
# These add least for their time, so they are left to `tests/run full`.
slow = ['conformance on simulated irdma', 'conformance on simulated infiniband']
slow += ['conformance when packed, simulated minimal', 'conformance with files on shm']
slow += 'conformance with files on simulated mlx5'
foreach name, arguments : runs
  suites = ['portable']
  suites += name in repeats ? ['repeat'] : []
  suites += name in slow ? ['slow'] : []
  suites += name in not_for_tsan ? ['not-for-tsan'] : []
  test(name, suite, args: arguments, depends: other_process, suite: suites, timeout: 900)
endforeach
test('hundreds of fault scenarios', suite, args: ['[many-seeds]'], suite: ['portable', 'repeat', 'slow'], timeout: 900)
test('channel counts that wrap, on simulated NICs', suite, args: ['[wrap]'], suite: ['portable', 'repeat', 'slow'], timeout: 900)
# TSan has an operator new of its own, which cannot be replaced.
test('allocations', allocations, suite: ['portable', 'not-for-tsan'], timeout: 900)

# A sanitizer's allocator would hide the count of the heap.
test('a thousand peers on tcp', suite, args: ['[churn]'], depends: other_process, suite: 'system', timeout: 900)
test(
  'the fault scenarios catch each mutant',
  find_program('python3'),
  args: [files('faults/mutants.py'), meson.project_build_root()],
  depends: simulate,
  suite: ['system', 'slow'],
  timeout: 900,
)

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
on_nic = ['--needs', 'nic', '--bed', 'rdma']
foreach name, arguments : {
  'conformance on tcp': ['[gpu-conformance],[gpu-dmabuf]'],
  'conformance on the mapped path': ['--bed', 'shm', '--memory', 'gpu', '[conformance],[gpu-conformance],[process]'],
  'conformance on RDMA devices': [on_nic, '[gpu-conformance]'],
  'conformance when packed, RDMA devices': [on_nic, '--path', 'packed', '[gpu-conformance]'],
}
  test(
    f'@name@, real GPU',
    suite,
    args: ['--needs', 'gpu', '--gpu', 'real', arguments],
    depends: other_process,
    suite: 'system',
    timeout: 900,
  )
endforeach
foreach vendor : ['cuda', 'hip']
  test(
    f'declarations against the headers of @vendor@',
    find_program('backends/gpu/check-declarations'),
    args: [vendor, cpp.cmd_array()],
    suite: 'system',
    timeout: 300,
  )
endforeach

foreach target : ['sm_90', 'gfx942', 'gfx950']
  test(
    f'the copy kernel as it is compiled for @target@',
    find_program('python3'),
    args: ['-B', files('backends/gpu/check_kernel.py'), target],
    suite: 'system',
    timeout: 300,
  )
endforeach

# The project has no C of its own, so the C++ compiler's driver compiles this, with its sanitizers.
c_test = executable(
  'railio-c-tests',
  custom_target(
    input: 'c/calls.c',
    output: 'calls.o',
    depend_files: files('../engine/include/railio/railio_c.h'),
    command: [
      cpp.cmd_array(),
      ['-xc', '-std=c99', '-pedantic', '-Wall', '-Wextra', '-Werror', '-g1', '-fPIC'],
      get_option('b_sanitize') != 'none' ? ['-fsanitize=' + get_option('b_sanitize')] : [],
      ['-I', meson.project_source_root() / 'engine/include', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    ],
  ),
  link_with: railio_c,
  link_language: 'cpp',
)
test('the C interface', c_test, suite: 'portable', timeout: 300)

install_example = custom_target(
  input: '../docs/install.md',
  output: 'install_example.cpp',
  command: [find_program('install/print-samples'), 'cpp', '@INPUT@'],
  capture: true,
)

if with_cli and with_python
  test(
    'the Python package',
    find_program('python/run'),
    args: [python.full_path(), extension, railio_command, '--ignore=full'],
    env: {'LD_LIBRARY_PATH': meson.current_build_dir() / 'backends/gpu/driver'},
    depends: [stand_in_driver, stand_in_compiler],
    suite: 'system',
    timeout: 900,
  )
endif

if with_cli
  test(
    'the installed library, and the C and C++ samples',
    find_program('install/check'),
    args: [meson.project_build_root(), install_example],
    depends: [railio, railio_c, railio_command],
    suite: 'system',
    timeout: 300,
  )
  foreach name, script : {
    'railio bench': 'test_bench.py',
    'sweeps, latency and ranks of railio bench': 'test_series.py',
    'railio topo and doctor': 'test_node.py',
    'railio topo on real machines': 'test_real_topologies.py',
  }
    test(
      name,
      find_program('bench/run'),
      args: [with_python ? python.full_path() : 'python3', railio_command, script],
      suite: 'system',
      timeout: 900,
    )
  endforeach
  test(
    'broken set-ups and faults on Soft-RoCE',
    find_program('vm/in-guest'),
    args: [suite, railio_command],
    suite: 'system',
    priority: 1,
    timeout: 1200,
  )
  test(
    'real processes and the matrix of rails on Soft-RoCE',
    find_program('vm/in-guest'),
    args: [suite, railio_command, 'processes'],
    suite: ['system', 'slow'],
    timeout: 1200,
  )
  test(
    'conformance when packed, RDMA devices or Soft-RoCE',
    find_program('backends/rdma/on-devices'),
    args: [suite, railio_command, 'packed'],
    suite: ['system', 'slow'],
    timeout: 1200,
  )
  test(
    'conformance on RDMA devices or Soft-RoCE',
    find_program('backends/rdma/on-devices'),
    args: [suite, railio_command],
    suite: 'system',
    priority: 1,
    timeout: 1200,
  )
endif
