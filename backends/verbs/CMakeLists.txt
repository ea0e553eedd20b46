pindown_need("pindown-verbs" found libibverbs)
if(found AND libibverbs_VERSION VERSION_LESS 1.13)
  set_property(GLOBAL APPEND PROPERTY PINDOWN_LEFT_OUT
               "pindown-verbs (needs libibverbs 1.13, for ibv_is_fork_initialized)")
elseif(found AND TARGET pindown)
  pindown_library(pindown-verbs DESCRIPTION "pindown for libibverbs"
                  HEADERS verbs.h SOURCES cache.c fork.c region.c USES pindown MODULES libibverbs)
endif()
