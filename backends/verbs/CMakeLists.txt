pindown_need("pindown-verbs" found libibverbs>=1.13) # for ibv_is_fork_initialized()
if(found AND TARGET pindown)
  pindown_library(pindown-verbs DESCRIPTION "pindown for libibverbs"
                  HEADERS verbs.h SOURCES cache.c fork.c region.c USES pindown MODULES libibverbs)
endif()
