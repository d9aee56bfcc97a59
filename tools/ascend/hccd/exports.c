// SPDX-License-Identifier: MIT
/* The ten symbols. Each is an indirect function, so that dlsym() can be made to miss it. */
#include <stdlib.h>
#include <string.h>

#include "hccd.h"

static bool missing(const char *name)
{
	const char *list = secure_getenv("SHMBELL_CPU_HCCD_MISSING");

	while (list && *list) {
		size_t length = strcspn(list, ",");

		if (length == strlen(name) && !strncmp(list, name, length))
			return true;
		list += length + (list[length] == ',');
	}
	return false;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares functions */
#define EXPORT(name, function)                                              \
	__attribute__((used)) static typeof(function) *resolve_##name(void) \
	{                                                                   \
		return missing(#name) ? NULL : (function);                  \
	}                                                                   \
	__attribute__((visibility("default"), ifunc("resolve_" #name))) typeof(function)(name)
/* NOLINTEND(bugprone-macro-parentheses) */

EXPORT(HcclInitComm, init_comm);
EXPORT(HcclFinalizeComm, finalize_comm);
EXPORT(HcclRegisterMemory, register_memory);
EXPORT(HcclUnregisterMemory, unregister_memory);
EXPORT(HcclIsend, start_send);
EXPORT(HcclImprobe, probe);
EXPORT(HcclGetCount, get_count);
EXPORT(HcclImrecv, start_receive);
EXPORT(HcclTestSome, test_some);
EXPORT(HcclSetGrpIdCallback, set_group_callback);
