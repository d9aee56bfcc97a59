// SPDX-License-Identifier: MIT
#include "sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "group/group.h"
#include "transport/shm/join.h"
#include "transport/shm/shm.h"

#define MOST_BYTES (64 * MIB)
#define PAST_TIMEOUT (50 * MILLISECOND) /* a claim that keeps losing has paused for a third of it */

struct shmbell_config take_config(struct input *input)
{
	static const uint32_t flags[] = { 0, 0, SHMBELL_ATTACH, SHMBELL_ATTACH, SHMBELL_EXCLUSIVE };
	struct shmbell_config config = { .size = sizeof(config), .timeout_ns = JOIN_TIMEOUT };

	config.flags = take_among(input, flags);
	config.ranks = (int32_t)take_below(input, 3) + 2;
	config.rank = (int32_t)take_below(input, (uint32_t)config.ranks + 1) - 1;
	return config;
}

struct shmbell_shape take_shape(struct input *input, const struct shmbell_config *config)
{
	struct shmbell_config creator = { .ranks = config->ranks };
	struct region_request request = { 0 };

	EXPECT(!shm_describe_request(&request, &creator));
	take_damage(input, &request.shape, sizeof(request.shape));
	return request.shape;
}

int take_memfd(struct input *input, uint64_t bytes)
{
	int fd = memfd_create("fuzz", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

	take_damage(input, &bytes, sizeof(bytes));
	EXPECT(fd >= 0 && !ftruncate(fd, (off_t)min_u64(bytes, MOST_BYTES)));
	if (take_below(input, 16) == 15)
		seals &= (int)take_below(input, 8);
	fcntl(fd, F_ADD_SEALS, seals);
	return fd;
}

struct shmbell_group *try_join(const char *address, const struct shmbell_config *config)
{
	int64_t began = serial_now;
	struct shmbell_group *group;
	int ret = shmbell_join(address, config, &group);

	EXPECT(serial_now - began <= config->timeout_ns + config->ranks * PAST_TIMEOUT);
	if (expect_result(ret, EACCES, EBUSY, ECONNRESET, EEXIST, EINVAL, ENOENT, ENOMEDIUM, EPROTO,
			  ETIMEDOUT, EUSERS))
		return NULL;
	EXPECT(shmbell_ranks(group) <= MAX_RANKS && shmbell_rank(group) < shmbell_ranks(group));
	EXPECT(config->rank == SHMBELL_ANY_RANK || config->rank == shmbell_rank(group));
	return group;
}

/* The transport has a target of its own, so this is about the operations of the region below it. */
void use_group(struct input *input, struct shmbell_group *group)
{
	struct region *region = to_shm(group->ep->transport)->region;
	int rank = (int)take_below(input, region->shape.ranks), ret = 0;
	struct shmbell_target target = { .bells = 1 };
	struct shmbell_peer_info info;
	struct rankset ranks = { 0 };

	rankset_add(&ranks, rank);
	memcpy(target.ranks, ranks.word, sizeof(target.ranks));
	switch (take_below(input, 6)) {
	case 0:
		region->ops->wake(region, &ranks, &ranks);
		break;
	case 1:
		if (region->ops->drain && take_bool(input))
			region->ops->drain(region);
		else
			region->ops->clear(region);
		break;
	case 2:
		if (region->ops->ring)
			region->ops->ring(region, &target);
		break;
	case 3:
		ret = shmbell_peer_inspect(group, rank, &info);
		EXPECT(ret || info.pid >= 0);
		break;
	case 4:
		ret = shmbell_wait(group, 1, NULL, 0);
		break;
	default:
		ret = shmbell_arm(group);
	}
	expect_result(ret, EAGAIN, EBUSY, ECONNRESET, ESTALE);
}

void check_name(const struct region_name *name)
{
	EXPECT(name->text[0] && !name->text[sizeof(name->text) - 1]);
}

void check_event(const struct region_event *event)
{
	check_name(&event->name);
	EXPECT(event->rank >= 0 && event->rank < MAX_RANKS && event->pid >= 0);
	EXPECT(word_state(event->holder));
}
