# Parts that several test folders link.
include(fuzz.cmake)
