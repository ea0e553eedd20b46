pindown_test(property-index SOURCES index.c LIBS pindown-testing)
