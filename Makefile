# A front for CMake. Each target first installs the Debian packages that it lacks.
BUILD ?= build
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
CTEST_FLAGS ?=
# On io_uring a user's processes share one lock limit, so a test would starve those beside it.
TEST_JOBS ?= $(if $(filter 0,$(shell id -u))$(filter unlimited,$(shell ulimit -l)),$(JOBS),1)

DEMO_PACKAGES := gcc libc6-dev cmake ninja-build pkg-config liburing-dev libjansson-dev \
                 libjemalloc2 libmimalloc2.0 libtcmalloc-minimal4
TEST_PACKAGES = $(shell cat .ci/packages)
ALL_PACKAGES = $(shell cat .ci/packages .ci/packages-all)

# $(call configure,PACKAGES). It always runs CMake, which then finds what has just been installed.
# The folder may have been configured without the tests and examples, for an installation.
define configure
@scripts/install-packages $(1)
@test -e "$(BUILD)/CMakeCache.txt" || ! command -v ninja >/dev/null || generator=-GNinja; \
 cmake -S . -B "$(BUILD)" $$generator -DPINDOWN_BUILD_TESTS=ON $(CMAKE_FLAGS)
endef
BUILD_ALL = cmake --build "$(BUILD)" --parallel $(JOBS)
CTEST = ctest --test-dir "$(BUILD)" --parallel $(TEST_JOBS) --output-on-failure --no-tests=error

.PHONY: all demo test test-all bench deb abi lint clean help
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

all:
	$(call configure,$(TEST_PACKAGES))
	@$(BUILD_ALL)

demo:
	$(call configure,$(DEMO_PACKAGES))
	@$(BUILD_ALL) --target example-copy pindown-command
	@scripts/demo "$(BUILD)"

test: all
	@$(CTEST) --label-exclude '^all$$' $(CTEST_FLAGS)

test-all:
	$(call configure,$(ALL_PACKAGES))
	@$(BUILD_ALL)
	@$(CTEST) $(CTEST_FLAGS)

bench:
	$(call configure,$(DEMO_PACKAGES) libucx-dev python3 libfabric-dev libsodium-dev \
	                 libpmem-dev iproute2 python3-dev python3-numpy)
	@$(BUILD_ALL) --target bench

deb:
	$(call configure,$(TEST_PACKAGES) dpkg-dev file python3)
	@$(BUILD_ALL)
	@cd "$(BUILD)" && cpack

abi:
	$(call configure,$(TEST_PACKAGES) abigail-tools)
	@$(BUILD_ALL)
	@abi/describe "$(BUILD)" abi
	@abi/constants >abi/constants.txt

lint:
	$(call configure,$(ALL_PACKAGES))
	@JOBS=$(JOBS) scripts/lint "$(BUILD)"

clean:
	@test ! -e "$(BUILD)/CMakeCache.txt" || cmake --build "$(BUILD)" --target clean

help:
	@echo 'make           build everything in $(BUILD)/'
	@echo 'make demo      copy a file through io_uring, then run "pindown check"'
	@echo 'make test      run the tests that need neither root nor a virtual machine'
	@echo 'make test-all  run every test'
	@echo 'make bench     run the benchmarks'
	@echo 'make deb       build Debian packages in $(BUILD)/packages/'
	@echo 'make abi       record the interface in abi/, after adding to it'
	@echo 'make lint      run clang-format, shellcheck, ruff, mypy and clang-tidy'
	@echo 'Variables: BUILD, JOBS, TEST_JOBS, CMAKE_FLAGS, CTEST_FLAGS. To install: cmake --install $(BUILD)'
