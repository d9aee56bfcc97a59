// SPDX-License-Identifier: MIT
/* What addresses mean, and which backend a bare name gets. */
#include "suite.h"

#define ATTACH(rank) CONFIG(rank, 0, .flags = SHMBELL_ATTACH)

static void resolves_to(const char *given, const char *wanted)
{
	char resolved[SHMBELL_ADDRESS_BYTES];

	OK(shmbell_resolve(given, resolved, sizeof(resolved)));
	if (strcmp(resolved, wanted) != 0)
		FAIL("%s resolves to %s, not %s", given, resolved, wanted);
}

/* The case's address, with its name padded to @bytes and ending in @last. */
static const char *padded(int bytes, char last)
{
	return text("%s%0*d%c", address, bytes - 1 - (int)strlen(region_name), 0, last);
}

CASE(resolve_keeps_a_scheme_and_creates_nothing, NAMES)
{
	resolves_to(address, address);
	resolves_to(text("%s/x", scheme), text("%s/x", scheme));
	GIVES(-ENOENT, try_join(address, ATTACH(0)));
}

CASE(resolve_respects_the_capacity, 0)
{
	size_t needed = strlen(address) + 1;
	char resolved[SHMBELL_ADDRESS_BYTES];

	memset(resolved, '#', sizeof(resolved));
	GIVES(-ERANGE, shmbell_resolve(address, resolved, 0));
	CHECK(resolved[0] == '#');
	GIVES(-ERANGE, shmbell_resolve(address, resolved, needed - 1));
	CHECK(resolved[needed - 1] == '#');
	OK(shmbell_resolve(address, resolved, needed));
	CHECK(!strcmp(resolved, address));
}

static void is_refused(const char *bad)
{
	char resolved[SHMBELL_ADDRESS_BYTES];

	GIVES(-EINVAL, shmbell_resolve(bad, resolved, sizeof(resolved)));
	GIVES(-EINVAL, try_join(bad, CONFIG(0, 1)));
}

CASE(bad_addresses_are_refused, NAMES)
{
	static const char *const names[] = { "", "a:b", "@", "@0", "a@", "a@0@0" };
	char endless[10000] = {};

	NEEDS_PLAIN_NAMES();
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		is_refused(names[i]);
		is_refused(text("%s%s", scheme, names[i]));
	}
	is_refused(":a");
	is_refused("carrier-pigeon:a");
	SAYS("carrier-pigeon");
	is_refused(padded(64, 'a'));
	is_refused(memset(endless, 'a', sizeof(endless) - 1));
}

CASE(all_63_bytes_of_a_name_count, NAMES)
{
	JOIN_AT(padded(63, 'a'), 0, 2);
	OK(try_join(padded(63, 'a'), ATTACH(1)));
	GIVES(-ENOENT, try_join(padded(63, 'b'), ATTACH(1)));
	GIVES(-ENOENT, try_join(padded(63, 'A'), ATTACH(1)));
	GIVES(-ENOENT, try_join(padded(62, '0'), ATTACH(1)));
}

CASE(a_name_is_only_bytes, NAMES)
{
	static const char *const tails[] = {
		"", "/", "/0", "/1", ".0", "/../x", " y", "%d", "é\xff"
	};

	NEEDS_PLAIN_NAMES();
	for (size_t i = 0; i < ARRAY_SIZE(tails); i++)
		JOIN_AT(text("%s%s", address, tails[i]), 0, 2, .flags = SHMBELL_EXCLUSIVE);
	for (size_t i = 0; i < ARRAY_SIZE(tails); i++)
		OK(try_join(text("%s%s", address, tails[i]), ATTACH(1)));
}

CASE(a_bare_name_is_kernel_with_the_module_and_memfd_without, NAMES)
{
	const char *chosen = module_loaded() ? "kernel:" : "memfd:";

	REQUIRE(!module_loaded() || !access(DEVICE_NODE, R_OK | W_OK), "cannot open " DEVICE_NODE);
	resolves_to(region_name, text("%s%s", chosen, region_name));
	JOIN_AT(region_name, 0, 2);
	OK(try_join(text("%s%s", chosen, region_name), ATTACH(1)));
	GIVES(module_loaded() ? -ENOENT : -ENODEV,
	      try_join(text("%s%s", module_loaded() ? "memfd:" : "kernel:", region_name),
		       ATTACH(1)));
}

static void join_without_the_node(int error)
{
	if (error == -EACCES) {
		private_device_node(0660);
		SYS(setgid(60001));
		SYS(setuid(60001));
	} else {
		mount_empty("/dev");
	}
	GIVES(error, try_join(text("kernel:%s", region_name), CONFIG(0, 2)));
	SAYS(module_loaded() ? DEVICE_NODE : "not loaded");
	GIVES(module_loaded() ? error : 0, try_join(region_name, CONFIG(0, 2)));
	if (module_loaded())
		SAYS(DEVICE_NODE);
	OK(try_join(text("memfd:%s", region_name), CONFIG(0, 2)));
}

CASE(only_a_missing_module_makes_a_bare_name_fall_back, NAMES)
{
	REQUIRE(can_unshare(CLONE_NEWNS), "cannot make a mount namespace");
	reap(start(join_without_the_node, -ENODEV));
	if (module_loaded())
		reap(start(join_without_the_node, -EACCES));
}
