// SPDX-License-Identifier: MIT
/* What all commands share: sizes, flags and addresses. */
#include <sys/eventfd.h>

#include "raw.h"

union argument {
	struct {
		uint32_t size, flags;
	};
	struct shmbell_ioc_join join;
	struct shmbell_ioc_ring ring;
	struct shmbell_ioc_wait wait;
	struct shmbell_ioc_eventfd_out out;
	struct shmbell_ioc_eventfd_in in;
	struct shmbell_ioc_export export;
	struct shmbell_ioc_pool pool;
	struct shmbell_ioc_parcel parcel;
	unsigned char bytes[256];
};

FIXTURE(command)
{
	int fd, other_fd;
	union argument arg;
};

FIXTURE_VARIANT(command)
{
	unsigned long number;
	uint32_t size;
	bool on_device;
};

#define shmbell_ioc_send_parcel shmbell_ioc_parcel
#define shmbell_ioc_receive_parcel shmbell_ioc_parcel

/* The sizes are spelt out, since they must be the same in a 32-bit build. */
#define COMMAND(name, NAME, bytes, device)                                   \
	_Static_assert(sizeof(struct shmbell_ioc_##name) == (bytes), #name); \
	FIXTURE_VARIANT_ADD(command, name)                                   \
	{                                                                    \
		SHMBELL_IOC_##NAME, bytes, device                            \
	}

COMMAND(info, INFO, 40, true);
COMMAND(join, JOIN, 152, true);
COMMAND(leave, LEAVE, 8, false);
COMMAND(ring, RING, 56, false);
COMMAND(wait, WAIT, 80, false);
COMMAND(eventfd_out, EVENTFD_OUT, 16, false);
COMMAND(eventfd_in, EVENTFD_IN, 64, false);
COMMAND(pid, PID, 24, false);
COMMAND(export, EXPORT, 24, false);
COMMAND(pool, POOL, 24, false);
COMMAND(send_parcel, SEND_PARCEL, 96, false);
COMMAND(receive_parcel, RECEIVE_PARCEL, 96, false);

/* An argument that would succeed, so that each test breaks one thing. */
FIXTURE_SETUP(command)
{
	union argument *arg = &self->arg;
	int rank = join(0);

	OK(rank);
	self->fd = variant->on_device ? device : rank;
	self->other_fd = variant->on_device ? rank : device;
	memset(arg, 0, sizeof(*arg));
	switch (variant->number) {
	case SHMBELL_IOC_JOIN:
		arg->join = join_arg(1);
		break;
	case SHMBELL_IOC_RING:
		arg->ring.target = target(1, 1);
		break;
	case SHMBELL_IOC_WAIT:
		OK(ring(rank, 0, 1));
		arg->wait.bells = 1;
		break;
	case SHMBELL_IOC_EVENTFD_OUT:
		arg->out.fd = eventfd(0, 0);
		arg->out.bells = 1;
		break;
	case SHMBELL_IOC_EVENTFD_IN:
		arg->in.fd = eventfd(0, 0);
		arg->in.target = target(1, 1);
		break;
	case SHMBELL_IOC_EXPORT:
		arg->export.bytes = BYTES;
		break;
	case SHMBELL_IOC_POOL:
		arg->pool.bytes = SHMBELL_POOL_GRANULE;
		break;
	case SHMBELL_IOC_SEND_PARCEL:
	case SHMBELL_IOC_RECEIVE_PARCEL:
		OK(send_fds(rank, 0, device, 1));
		arg->parcel = parcel_arg(0, device, 1);
		break;
	default:
		break;
	}
	arg->size = variant->size;
}

FIXTURE_TEARDOWN(command)
{
}

TEST_F(command, short_is_refused)
{
	if (variant->number == SHMBELL_IOC_JOIN)
		self->arg.size = offsetof(struct shmbell_ioc_join, job);
	self->arg.size--;
	SAME(-EINVAL, call(self->fd, variant->number, &self->arg));
}

TEST_F(command, long_and_dirty_is_refused)
{
	self->arg.size += 8;
	self->arg.bytes[self->arg.size - 1] = 1;
	SAME(-E2BIG, call(self->fd, variant->number, &self->arg));
}

TEST_F(command, long_and_clean_works)
{
	self->arg.size += 8;
	self->arg.bytes[self->arg.size] = 0xaa;
	OK(call(self->fd, variant->number, &self->arg));
	SAME(variant->size + 8, self->arg.size);
	for (uint32_t i = variant->size; i < self->arg.size; i++)
		SAME(0, self->arg.bytes[i]);
	SAME(0xaa, self->arg.bytes[self->arg.size]);
}

TEST_F(command, absurd_size_is_refused)
{
	self->arg.size = UINT32_MAX;
	SAME(-E2BIG, call(self->fd, variant->number, &self->arg));
}

TEST_F(command, unknown_flag_is_refused)
{
	self->arg.flags = 1U << 31;
	SAME(-EOPNOTSUPP, call(self->fd, variant->number, &self->arg));
}

TEST_F(command, bad_address_is_refused)
{
	SAME(-EFAULT, call(self->fd, variant->number, NULL));
}

TEST_F(command, wrong_file_is_refused)
{
	SAME(-ENOTTY, call(self->other_fd, variant->number, &self->arg));
}

TEST_F(command, after_the_end)
{
	if (variant->on_device) {
		OK(leave(self->other_fd));
		OK(call(self->fd, variant->number, &self->arg));
	} else {
		OK(leave(self->fd));
		SAME(-ESHUTDOWN, call(self->fd, variant->number, &self->arg));
	}
}

TEST_HARNESS_MAIN
