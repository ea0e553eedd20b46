pindown_test(cache LIBS pindown test-host
             SOURCES arguments.c children.c hits.c inspect.c invalidate.c kinds.c limits.c
                     manners.c recorder.c requests.c rights.c settings.c shapes.c threads.c
                     warnings.c watcher.c)
