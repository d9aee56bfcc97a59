// SPDX-License-Identifier: MIT
/* The caller's buffers that are registered with the library. */
#include "transport/hccl/wire.h"

#include <stdlib.h>

#include "base/error.h"

struct registration {
	struct list node;
	char *data;
	size_t bytes;
};

bool memory_can_register(const struct wire *wire)
{
	return wire->calls->HcclRegisterMemory && wire->calls->HcclUnregisterMemory;
}

bool memory_registered(const struct wire *wire, const char *data, size_t bytes)
{
	const struct registration *each;

	list_for_each_entry(each, &wire->registrations, node) {
		size_t offset = (uintptr_t)data - (uintptr_t)each->data;

		if (offset <= each->bytes && bytes <= each->bytes - offset)
			return true;
	}
	return false;
}

static struct registration *find(const struct wire *wire, const void *data)
{
	struct registration *each;

	list_for_each_entry(each, &wire->registrations, node)
		if (each->data == data)
			break;
	return each;
}

int memory_register(struct transport *t, void *data, size_t bytes)
{
	struct wire *wire = wire_of(t);
	struct registration *added;
	int result;

	if (find(wire, data))
		return fail(EEXIST, "a buffer at %p is registered already", data);
	added = malloc(sizeof(*added));
	if (!added)
		return fail(ENOMEM, "out of memory");
	result = wire_locked(wire, wire->calls->HcclRegisterMemory(wire->comm, data, bytes));
	if (result) {
		free(added);
		return hccd_failed("HcclRegisterMemory", result);
	}
	*added = (struct registration){ .data = data, .bytes = bytes };
	list_add_tail(&added->node, &wire->registrations);
	return 0;
}

int memory_unregister(struct transport *t, void *data)
{
	struct wire *wire = wire_of(t);
	struct registration *found = find(wire, data);
	int result;

	if (!found)
		return fail(ENOENT, "no buffer at %p is registered", data);
	result = wire_locked(wire, wire->calls->HcclUnregisterMemory(wire->comm, data));
	if (result)
		return hccd_failed("HcclUnregisterMemory", result);
	list_del(&found->node);
	free(found);
	return 0;
}

void memory_unregister_all(struct wire *wire)
{
	struct registration *each, *next;

	list_for_each_entry_safe(each, next, &wire->registrations, node) {
		wire->calls->HcclUnregisterMemory(wire->comm, each->data);
		free(each);
	}
	list_init(&wire->registrations);
}
