// SPDX-License-Identifier: MIT
/* How the library's region reaches the module's pools and parcels, and words their failures. */
#include <shmbell/shmbell.h>

#include "base/fork.h"
#include "region/kernel.h"
#undef MIB
#undef MS
#include "raw.h"

FIXTURE(ops)
{
	struct region *region;
	uint64_t cap;
};

FIXTURE_SETUP(ops)
{
	struct region_request request = {
		.name.text = "test",
		.address = "kernel:test",
		.shape = join_arg(0).shape,
	};
	struct fork_mark mark;

	self->cap = info().max_bytes;
	OK(fork_mark_init(&mark));
	OK(kernel_region_join(&request, &self->region));
}

FIXTURE_TEARDOWN(ops)
{
	write_number(PARAMETERS "max_user_bytes", self->cap);
	self->region->ops->leave(self->region);
}

TEST_F(ops, reserve_export_and_free_a_pool)
{
	struct region *region = self->region;
	char *memory, *view;
	int dmabuf;

	OK(region->ops->pool_cover(region, 0, 16 * MIB));
	memory = must_map(16 * MIB, PROT_WRITE, MAP_SHARED, region->pool_fd,
			  (off_t)region->pool_base);
	OK(region->ops->pool_reserve(region, MIB, MIB));
	SAME(BYTES + MIB, info().used_bytes);
	memory[MIB] = 42;
	OK(dmabuf = region->ops->export_dmabuf(region, MIB, MIB, true, true));
	view = must_map(MIB, PROT_READ, MAP_SHARED, dmabuf, 0);
	region->ops->pool_free(region, 0, POOL_SPACE);
	SAME(42, view[0]);
	SAME(0, memory[MIB]);
}

TEST_F(ops, name_the_limit)
{
	struct region *region = self->region;

	OK(write_number(PARAMETERS "max_user_bytes", MIB));
	SAME(-ENOMEM, region->ops->pool_reserve(region, 0, MIB));
	ASSERT_NE(NULL, strstr(shmbell_last_error(), "the module's limit is 1048576 bytes"));
	SAME(-ENOMEM, region->ops->pool_cover(region, SHMBELL_POOL_SPACE, MIB));
	ASSERT_NE(NULL, strstr(shmbell_last_error(), "of the pools' space"));
}

TEST_F(ops, pass_a_parcel_and_drop_one_for_an_ended_generation)
{
	struct parcel parcel = { .key = 5, .generation = 1, .count = 2, .fds = { device, device } };
	struct region *region = self->region;

	close(join(1));
	SAME(0, region->ops->send_parcel(region, 1, &parcel));
	SAME(0, region->ops->send_parcel(region, 0, &parcel));
	parcel = (struct parcel){ 0 };
	close(STDIN_FILENO);
	SAME(0, region->ops->receive_parcel(region, 0, &parcel));
	SAME(5, parcel.key);
	SAME(1, parcel.generation);
	SAME(2, parcel.count);
	ASSERT_LT(STDERR_FILENO, parcel.fds[0]);
	SAME(FD_CLOEXEC, fcntl(parcel.fds[1], F_GETFD));
	SAME(-EAGAIN, region->ops->receive_parcel(region, 0, &parcel));
}

TEST_F(ops, say_that_the_module_is_older)
{
	struct parcel parcel = { .generation = 1, .count = 1, .fds = { device } };
	struct region *region = self->region;

	to_kernel(region)->features &= ~(uint64_t)(SHMBELL_INFO_POOLS | SHMBELL_INFO_PARCELS);
	SAME(-EPROTO, region->ops->pool_cover(region, 0, MIB));
	SAME(-EPROTO, region->ops->pool_reserve(region, 0, MIB));
	ASSERT_NE(NULL, strstr(shmbell_last_error(), "older than this library"));
	SAME(-EOPNOTSUPP, region->ops->send_parcel(region, 0, &parcel));
	SAME(-EOPNOTSUPP, region->ops->receive_parcel(region, 0, &parcel));
}

TEST_HARNESS_MAIN
