library_sources += files(
  'builtin.cpp',
  'library.cpp',
  'shm/rendezvous.cpp',
  'shm/shm_backend.cpp',
  'tcp/tcp_backend.cpp',
  'tracers.cpp',
)

if with_rdma
  library_sources += files(
    'rdma/custodian.cpp',
    'rdma/description.cpp',
    'rdma/device.cpp',
    'rdma/device_events.cpp',
    'rdma/diagnosis.cpp',
    'rdma/discovery.cpp',
    'rdma/examination.cpp',
    'rdma/gid.cpp',
    'rdma/memory.cpp',
    'rdma/port.cpp',
    'rdma/quarantine.cpp',
    'rdma/queue_pair.cpp',
    'rdma/rail.cpp',
    'rdma/rdma_backend.cpp',
    'rdma/rdma_lane.cpp',
    'rdma/ring_registration.cpp',
    'rdma/sysfs.cpp',
    'rdma/system_verbs.cpp',
  )
endif

if with_gpu
  # The kernel is compiled on the node that runs it, so the library carries its text.
  fs = import('fs')
  kernel_text = fs.read('../engine/include/railio/segment.h') + fs.read('gpu/copy_kernel.cu')
  configure_file(
    input: 'gpu/kernel_source.h.in',
    output: 'kernel_source.h',
    configuration: {'SOURCE': kernel_text},
  )
  library_sources += files(
    'gpu/capture.cpp',
    'gpu/compiler.cpp',
    'gpu/copier.cpp',
    'gpu/cuda.cpp',
    'gpu/hip.cpp',
    'gpu/loading.cpp',
    'gpu/runtime.cpp',
    'gpu/sharing.cpp',
  )
endif
