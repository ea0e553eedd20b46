# pindown_example(NAME LIBRARY...): builds NAME.c as examples/NAME, if all its libraries are built.
function(pindown_example name)
  foreach(library ${ARGN})
    if(NOT TARGET ${library})
      return()
    endif()
  endforeach()
  add_executable(example-${name} ${name}.c)
  target_link_libraries(example-${name} PRIVATE ${ARGN})
  set_target_properties(example-${name} PROPERTIES OUTPUT_NAME ${name})
endfunction()

pindown_example(own-backend pindown)
pindown_example(copy pindown-uring)

pindown_example(rdma-write pindown-verbs loopback)
pindown_example(forking-server pindown-verbs loopback)
pindown_example(two-domains pindown-verbs loopback)
pindown_example(kv-cache pindown-verbs loopback)

pindown_example(replicated-log pindown-fabric)
