pindown_need(pindown-fabric have_modules libfabric>=1.15 libpmem)
if(NOT have_modules OR NOT TARGET pindown-libfabric)
  return()
endif()

pindown_library(pindown-fabric
  DESCRIPTION "Messages, remote memory and durable remote writes, from and to any buffer"
  HEADERS fabric.h
  SOURCES base/address.c fabric.c hold.c link.c message.c op.c peer.c progress.c provider.c push.c
          region.c remote.c base/storage.c base/storage_fd.c base/storage_file.c base/storage_memory.c target.c
          base/wire.c
  USES pindown pindown-libfabric
  MODULES libfabric libpmem)
