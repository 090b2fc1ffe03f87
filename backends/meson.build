library_sources += files(
  'builtin.cpp',
  'library.cpp',
  'shm/rendezvous.cpp',
  'shm/shm_backend.cpp',
  'tcp/links.cpp',
  'tcp/tcp_backend.cpp',
  'tracers.cpp',
)

if with_rdma
  library_sources += files(
    'rdma/deferred_destroy_queue.cpp',
    'rdma/description.cpp',
    'rdma/device.cpp',
    'rdma/device_events.cpp',
    'rdma/device_watcher.cpp',
    'rdma/discovery.cpp',
    'rdma/errors.cpp',
    'rdma/gid.cpp',
    'rdma/gpu_access.cpp',
    'rdma/loopback.cpp',
    'rdma/memory.cpp',
    'rdma/node_checks.cpp',
    'rdma/port.cpp',
    'rdma/quarantine.cpp',
    'rdma/queue_pair.cpp',
    'rdma/rail.cpp',
    'rdma/rail_list.cpp',
    'rdma/rdma_backend.cpp',
    'rdma/rdma_lane.cpp',
    'rdma/registration.cpp',
    'rdma/ring_registration.cpp',
    'rdma/sysfs.cpp',
    'rdma/system_verbs.cpp',
  )
endif

# For each kind of GPU that the kernels are compiled for now: TARGET=COMPILER.
gpu_compilers = []
if with_gpu
  embed_kernel = [find_program('python3'), files('../scripts/embed_kernel.py')]
  if get_option('precompile')
    gpu_compilers = run_command(embed_kernel, 'find', check: true).stdout().strip().split('\n')
    gpu_compilers = gpu_compilers == [''] ? [] : gpu_compilers
  endif
  device_code = files('gpu/device_code.h')
  copy_kernel = [device_code, files('gpu/copy_work.h', 'gpu/copy_kernel.cu')]
  library_sources += custom_target(
    input: copy_kernel,
    output: 'copy_kernel_code.cpp',
    command: [embed_kernel, 'embed', 'copy_kernel_code', '@OUTPUT@', gpu_compilers, '--', '@INPUT@'],
  )
  library_sources += files(
    'gpu/capture.cpp',
    'gpu/copier.cpp',
    'gpu/cuda.cpp',
    'gpu/hip.cpp',
    'gpu/kernels.cpp',
    'gpu/loading.cpp',
    'gpu/runtime.cpp',
    'gpu/sharing.cpp',
    'gpu/spans.cpp',
  )
endif
