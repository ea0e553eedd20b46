if(TARGET pindown-cuda AND TARGET check-table)
  # It links the adapter's objects, to allocate as the self-test does.
  pindown_program(pindown-check-gpu ${PINDOWN_HELPER_DIR}
                  SOURCES cost.c holder.c main.c print.c scenarios.c
                  LIBS check-table pindown-cuda-objects cuda-header PkgConfig::jansson)
endif()
