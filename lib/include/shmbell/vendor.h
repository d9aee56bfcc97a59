/* SPDX-License-Identifier: MIT */
/* Opening a library at run time, and binding a table of its functions. */
#ifndef SHMBELL_VENDOR_H
#define SHMBELL_VENDOR_H

#include <shmbell/shmbell.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SHMBELL_SYMBOL_OPTIONAL (1U << 0) /* NULL in the table if the library lacks it */

struct shmbell_symbol {
	const char *name;
	uint32_t offset; /* of its pointer in the table */
	uint32_t flags;
};

/* The entry for a member of the table's type that is named like the symbol. */
#define SHMBELL_SYMBOL(type, member, flags)              \
	{                                                \
#member, offsetof(type, member), (flags) \
	}

struct shmbell_vendor_spec {
	uint32_t size; /* sizeof(struct shmbell_vendor_spec) */
	uint32_t flags;
	const char *file; /* without a directory: "libOpenCL.so.1" */
	const struct shmbell_symbol *symbols;
	uint32_t count;
	uint32_t table_bytes;
};

/* Never unload it, even if the open fails: its threads or exit handlers may outlive its users. */
#define SHMBELL_VENDOR_RESIDENT (1U << 0)

struct shmbell_vendor;

/*
 * Open @spec's file in @directory. If that is NULL, look in the directories of $SHMBELL_VENDOR_PATH
 * and then where the dynamic linker does. Either every required symbol is bound or nothing is kept.
 * A library that it needs, and that the dynamic linker does not find, is looked for beside it and
 * then in $SHMBELL_VENDOR_PATH.
 *
 * -ENOENT: there is no such file. -ELIBBAD: it, or a library that it needs, does not load.
 * -ENOSYS: it lacks required symbols, and shmbell_last_error() names them all.
 *
 * Any thread may open and close at any time. Each open is one reference to the library, with a table
 * of its own, and a forked child inherits both.
 */
SHMBELL_API int shmbell_vendor_open(const struct shmbell_vendor_spec *spec, const char *directory,
				    struct shmbell_vendor **vendor);

/* The table, and the file's real path. Both last until the close. */
SHMBELL_API const void *shmbell_vendor_table(const struct shmbell_vendor *vendor);
SHMBELL_API const char *shmbell_vendor_path(const struct shmbell_vendor *vendor);

/* A symbol that the table has no entry for, or NULL if the library lacks it. */
SHMBELL_API void *shmbell_vendor_symbol(const struct shmbell_vendor *vendor, const char *name);

/* Drop one reference. The library is unloaded with its last user, and never at exit. */
SHMBELL_API void shmbell_vendor_close(struct shmbell_vendor *vendor);

/*
 * The libraries that shmbell itself opens, from @index 0 up to the first NULL. *@name is the scheme
 * or runtime that needs it. The types of their tables are private.
 */
SHMBELL_API const struct shmbell_vendor_spec *shmbell_vendor_known(unsigned int index,
								   const char **name);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_VENDOR_H */
