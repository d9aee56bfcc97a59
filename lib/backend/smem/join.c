// SPDX-License-Identifier: MIT
#include "backend/smem/join.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "backend/smem/smem.h"
#include "backend/smem/user.h"
#include "base/thread.h"

#define FEATURES \
	(SHMBELL_FEATURE_DEVICE_MEMORY | SHMBELL_FEATURE_COLLECTIVES | SHMBELL_FEATURE_POLL)
/* The store sends all ranks' pieces as one message, and its transport stops at 10 MiB. */
#define ALL_PIECES_BYTES (4 * MIB)

struct settings {
	uint64_t device, rdma, trial;
};

int smem_check_name(const char *name)
{
	union smem_endpoint where;

	return smem_endpoint_parse(name, &where);
}

static int check_config(const struct shmbell_config *config)
{
	const char *lacking = NULL;

	if (config->flags & (SHMBELL_ATTACH | SHMBELL_EXCLUSIVE))
		lacking = "SHMBELL_ATTACH or SHMBELL_EXCLUSIVE";
	else if (config->rank == SHMBELL_ANY_RANK)
		lacking = "SHMBELL_ANY_RANK";
	else if (config->loan_bytes)
		lacking = "loans";
	else if (config->mode || (config->flags & SHMBELL_SET_GID))
		lacking = "mode or gid";
	return lacking ? fail(EOPNOTSUPP, "smem: has no %s", lacking) : 0;
}

/* Leaves *@value as it is if the variable is unset or empty. */
static int read_setting(const char *name, uint64_t most, uint64_t *value)
{
	const char *text = secure_getenv(name);

	if (text && *text && !text_to_number(text, most, value))
		return fail(EINVAL, "%s is '%.100s', and must be a number from 0 to %" PRIu64, name,
			    text, most);
	return 0;
}

static int read_settings(struct settings *settings)
{
	/* The first that is set counts. */
	static const char *const devices[] = {
		"SHMBELL_ASCEND_DEVICE",      "SHMBELL_LOCAL_RANK", "LOCAL_RANK",
		"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID",    "SLURM_LOCALID"
	};
	int ret = 0;

	*settings = (struct settings){ .device = UINT64_MAX, .trial = 1 };
	for (size_t i = 0; !ret && settings->device == UINT64_MAX && i < ARRAY_SIZE(devices); i++)
		ret = read_setting(devices[i], UINT16_MAX, &settings->device);
	if (settings->device == UINT64_MAX)
		settings->device = 0;
	ret = ret ?: read_setting("SHMBELL_ASCEND_RDMA", 1, &settings->rdma);
	return ret ?: read_setting("SHMBELL_ASCEND_TRIAL", 1, &settings->trial);
}

static uint64_t whole_units(uint64_t bytes)
{
	return align_up(min_u64(bytes, SMEM_MAX_SIZE + 1), SMEM_SIZE_UNIT);
}

/* Every rank's share of the object has the same size, so each has room for the common area. */
static int size_object(struct smem *s, const struct shmbell_config *config)
{
	uint64_t most = min_u64(SMEM_MAX_SIZE,
				min_u64(SMEM_MAX_WINDOW, PTRDIFF_MAX) / (uint64_t)config->ranks);

	s->memory_bytes = whole_units(config->memory_bytes);
	s->common_bytes = whole_units(config->common_bytes);
	s->object.bytes = max_u64(s->memory_bytes + s->common_bytes, SMEM_SIZE_UNIT);
	if (s->object.bytes > most)
		return fail(ENOMEM,
			    "memory of %s and a common area of %s, each rounded up to 2 MiB, pass "
			    "the limit of %s for each of %d ranks",
			    text_bytes(config->memory_bytes).s, text_bytes(config->common_bytes).s,
			    text_bytes(most).s, config->ranks);
	return 0;
}

static int reserve(struct smem *s)
{
	size_t ranks = s->object.ranks;

	s->piece_bytes = min_u64(SMEM_MAX_PIECE, ALL_PIECES_BYTES / ranks / KIB * KIB);
	s->step.mine = calloc(1, s->piece_bytes);
	s->step.all = malloc(s->piece_bytes * ranks);
	s->context.data = malloc(SMEM_MAX_PIECE);
	if (!s->step.mine || !s->step.all || !s->context.data)
		return fail(ENOMEM, "no memory for the collectives' buffers");
	s->poll_fd = private_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	return s->poll_fd < 0 ? fail_errno("make an eventfd") : 0;
}

/* Whatever it gives, group_destroy() and smem_free() undo it. */
static int prepare(struct smem *s, const char *address, const struct shmbell_config *config)
{
	const struct holder held = { .word = holder_word(1, SHMBELL_HOLDER_HELD) };
	struct shmbell_group *group = &s->group;
	int ret;

	memset(s, 0, sizeof(*s));
	pthread_mutex_init(&s->lock, NULL);
	s->wire.fd = -1;
	s->poll_fd = -1;
	s->step.state = JOB_POSTED;
	s->object.rank = (uint32_t)config->rank;
	s->object.ranks = (uint32_t)config->ranks;
	ret = group_init(group, address, config);
	group->ops = &smem_ops;
	group->features = FEATURES;
	group->rank = config->rank;
	group->ranks = config->ranks;
	group_set_activity(group, &s->activity, held.word);
	for (int rank = 0; rank < config->ranks; rank++) {
		s->members[rank].state = SHMBELL_HOLDER_HELD;
		ends_begin(&group->match.ends, rank, &held);
	}
	return ret ?: size_object(s, config) ?: reserve(s);
}

static int open_library(struct smem *s, int64_t deadline, int64_t timeout_ns)
{
	struct settings settings;
	int ret = read_settings(&settings) ?: shmbell_vendor_open(&smem_spec, NULL, &s->vendor);

	if (ret)
		return ret;
	s->object.api = shmbell_vendor_table(s->vendor);
	s->object.device = (uint16_t)settings.device;
	s->object.rdma = settings.rdma;
	return settings.trial ? smem_trial(&s->object, deadline, timeout_ns) : 0;
}

static int wait_for_object(struct smem *s, int64_t deadline, int64_t timeout_ns)
{
	int ret;

	group_lock(&s->group);
	if (smem_wait(s, smem_step_over, deadline))
		ret = fail(ETIMEDOUT, "timed out after %s waiting for %s", text_time(timeout_ns).s,
			   smem_awaited(s).s);
	else
		ret = smem_step_collect(s) ? smem_word_fault(s) : 0;
	group_unlock(&s->group);
	return ret;
}

int smem_join(const char *address, const char *name, const struct shmbell_config *config,
	      uint64_t job, struct shmbell_group **group)
{
	int64_t deadline = smem_deadline(config->timeout_ns);
	union smem_endpoint where;
	struct smem *s;
	int ret = smem_endpoint_parse(name, &where) ?: check_config(config);

	ret = ret ?: vendor_user_begin(&smem_user, deadline);
	if (ret)
		return ret;
	s = aligned_alloc(_Alignof(struct smem), sizeof(*s));
	if (!s) {
		vendor_user_end(&smem_user);
		return fail(ENOMEM, "no memory for the group");
	}
	ret = prepare(s, address, config);
	smem_endpoint_url(&where, s->object.url);
	ret = ret ?: open_library(s, deadline, config->timeout_ns);
	ret = ret ?: smem_meet(s, &where, config, job, deadline);
	ret = ret ?: smem_link_start(s);
	ret = ret ?: thread_start(&s->worker, "shmbell-smem", smem_work, s);
	if (ret) {
		smem_link_leave(s);
		smem_link_stop(s);
		group_destroy(&s->group);
		smem_free(s);
		return ret;
	}
	ret = wait_for_object(s, deadline, config->timeout_ns);
	if (ret)
		smem_ops.leave(&s->group);
	else
		*group = &s->group;
	return ret;
}
