pindown_test(cli SOURCES cli.c LIBS pindown-cli)

# The fuzzer closes stderr, since each refused number prints a message.
set(common ${PROJECT_SOURCE_DIR}/tools/common)
pindown_fuzz(cli SOURCES fuzz_cli.c ${common}/numbers.c ${common}/messages.c INCLUDES ${common}
             RUNS 50000 ARGS -max_len=40 -close_fd_mask=2)
