/* SPDX-License-Identifier: MIT */
/* Looks addresses up in ELF symbols and DWARF with libdw, and caches the answers. */
#include "symbols.h"

#include "cli.h"

#include <dlfcn.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* Each file is read once, for all processes, and kept until the command ends. */
struct file {
    char *path;
    Dwfl_Module *module; /* NULL: it cannot be read */
    json_t *known;       /* frames by address */
    struct file *next;
};

struct place {
    const char *file;
    int line;
};

json_t *printable(const char *text)
{
    char *const escaped = cli_printable(text);
    json_t *const string = json_string(escaped ? escaped : "?");
    free(escaped);
    return string;
}

static Dwfl_Module *read_module(const char *path)
{
    static const Dwfl_Callbacks callbacks = {.find_elf = dwfl_build_id_find_elf,
                                             .find_debuginfo = dwfl_standard_find_debuginfo};
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    Dwfl *const session = dwfl_begin(&callbacks);
    Dwfl_Module *const module = session ? dwfl_report_elf(session, path, path, -1, 0, true) : NULL;
    if (module && dwfl_report_end(session, NULL, NULL) == 0)
        return module;
    dwfl_end(session);
    return NULL;
}

static struct file *file_at(const char *path)
{
    static struct file *files;
    for (struct file *file = files; file; file = file->next)
        if (strcmp(file->path, path) == 0)
            return file;
    struct file *const file = malloc(sizeof *file);
    char *const copy = strdup(path);
    if (!file || !copy) {
        free(file);
        free(copy);
        return NULL;
    }
    *file = (struct file){copy, read_module(path), json_object(), files};
    return files = file;
}

/* The demangler is loaded from libstdc++, which is installed wherever a C++ name turns up. */
static json_t *readable_name(const char *name)
{
    static char *(*demangle)(const char *name, char *buffer, size_t *size, int *status);
    if (strncmp(name, "_Z", 2) != 0)
        return printable(name);
    void *const library = demangle ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY);
    if (library)
        demangle = dlsym(library, "__cxa_demangle");
    char *const plain = demangle ? demangle(name, NULL, NULL, &(int){0}) : NULL;
    json_t *const result = printable(plain ? plain : name);
    free(plain);
    return result;
}

static json_t *make_frame(const char *path, uint64_t address, const char *function,
                          struct place place)
{
    json_t *const frame = json_object();
    if (function)
        json_object_set_new(frame, "function", readable_name(function));
    if (place.file && place.line > 0) {
        json_object_set_new(frame, "file", printable(place.file));
        json_object_set_new(frame, "line", json_integer(place.line));
    }
    if (path)
        json_object_set_new(frame, "module", printable(path));
    json_object_set_new(frame, "address", json_sprintf("0x%" PRIx64, address));
    return frame;
}

static Dwarf_Die *unit_at(Dwfl_Module *module, uint64_t address, Dwarf_Addr *bias)
{
    Dwarf_Die *unit = dwfl_module_addrdie(module, address, bias);
    if (unit && dwarf_haspc(unit, address - *bias) > 0)
        return unit;
    /* clang writes no .debug_aranges, so every unit must be searched. */
    for (unit = NULL; (unit = dwfl_module_nextcu(module, unit, bias));)
        if (dwarf_haspc(unit, address - *bias) > 0)
            break;
    return unit;
}

static struct place place_at(Dwarf_Die *unit, uint64_t address)
{
    struct place place = {NULL, 0};
    Dwarf_Line *const line = dwarf_getsrc_die(unit, address);
    if (line && dwarf_lineno(line, &place.line) == 0)
        place.file = dwarf_linesrc(line, NULL, NULL);
    return place;
}

static struct place caller_of(Dwarf_Die *unit, Dwarf_Die *inlined)
{
    Dwarf_Attribute attribute;
    Dwarf_Word file, line;
    Dwarf_Files *files;
    if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) != 0 ||
        dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line) != 0 ||
        dwarf_getsrcfiles(unit, &files, NULL) != 0)
        return (struct place){NULL, 0};
    return (struct place){dwarf_filesrc(files, file, NULL, NULL), (int)line};
}

/* The scopes around an address as the code was laid out, innermost first. */
static int scopes_at(Dwarf_Die *unit, uint64_t address, Dwarf_Die **scopes)
{
    /*
     * Outside an inlined call, dwarf_getscopes() gives the scopes of the function's definition and
     * not those of its caller. So only its innermost result is used.
     */
    Dwarf_Die *lexical = NULL;
    const int found = dwarf_getscopes(unit, address, &lexical);
    const int count = found > 0 ? dwarf_getscopes_die(&lexical[0], scopes) : 0;
    free(lexical);
    return count;
}

/* Unpacking libc's debug information would take most of a report's time, and helps nobody. */
static bool has_useful_lines(const struct file *file)
{
    return file->module && !strstr(file->path, "/libc.so.");
}

static json_t *look_up(const struct file *file, uint64_t address)
{
    json_t *const frames = json_array();
    const char *function = file->module ? dwfl_module_addrname(file->module, address) : NULL;
    Dwarf_Addr bias = 0;
    Dwarf_Die *const unit = has_useful_lines(file) ? unit_at(file->module, address, &bias) : NULL;
    struct place place = unit ? place_at(unit, address - bias) : (struct place){NULL, 0};
    Dwarf_Die *scopes = NULL;
    const int count = unit ? scopes_at(unit, address - bias, &scopes) : 0;
    for (int i = 0; i < count && dwarf_tag(&scopes[i]) != DW_TAG_subprogram; i++) {
        if (dwarf_tag(&scopes[i]) != DW_TAG_inlined_subroutine)
            continue;
        json_array_append_new(frames,
                              make_frame(file->path, address, dwarf_diename(&scopes[i]), place));
        place = caller_of(unit, &scopes[i]);
    }
    json_array_append_new(frames, make_frame(file->path, address, function, place));
    free(scopes);
    return frames;
}

void symbols_append(json_t *frames, const char *path, uint64_t address)
{
    const struct file *const file = path ? file_at(path) : NULL;
    if (!file) {
        json_array_append_new(frames, make_frame(path, address, NULL, (struct place){NULL, 0}));
        return;
    }
    char key[20];
    snprintf(key, sizeof key, "%" PRIx64, address);
    if (!json_object_get(file->known, key))
        json_object_set_new(file->known, key, look_up(file, address));
    json_array_extend(frames, json_object_get(file->known, key));
}
