SUFFIX := $(if $(filter Darwin,$(shell uname)),dylib,so)
CFLAGS ?= -O2 -Wall -Wextra

libplugin_template.$(SUFFIX): plugin.c dsh.h
	$(CC) $(CFLAGS) -shared -fPIC -o $@ plugin.c
