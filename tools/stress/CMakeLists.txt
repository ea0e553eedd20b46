pindown_need("pindown stress" have_stress libfabric>=1.15 jansson)
if(NOT have_stress OR NOT TARGET pindown-fabric)
  return()
endif()

pindown_program(pindown-stress ${PINDOWN_HELPER_DIR}
  SOURCES client.c control.c job.c main.c report.c rounds.c server.c tally.c wire.c
  LIBS pindown-cli pindown-fabric pindown-libfabric PkgConfig::jansson Threads::Threads)
