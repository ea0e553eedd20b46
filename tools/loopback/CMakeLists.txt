# For "pindown check --device", the examples and the tests. It does not need pindown.
if(TARGET pindown-verbs)
  add_library(loopback STATIC loopback.c)
  target_include_directories(loopback PUBLIC .)
  target_link_libraries(loopback PUBLIC PkgConfig::libibverbs)
endif()
