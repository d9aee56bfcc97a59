// SPDX-License-Identifier: MIT
/*
 * Launchers start each other, and a process inherits the variables of all of them. Its rank is the
 * one that the innermost gave. A set of launchers is a mask of their places in the table.
 */
#include "group/launcher.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/rankset.h"
#include "group/ancestors.h"
#include "telemetry/endpoint.h"

#define KEY_BYTES 256
#define HASH_START 0xcbf29ce484222325
#define SLURM_MACHINES "SLURM_STEP_NUM_NODES"
/* Slurm numbers a batch script and an interactive shell as steps from here up. */
#define SLURM_SPECIAL_STEPS 0xfffffff0

enum {
	OWN,
	TORCHRUN,
	OPEN_MPI,
	MPICH,
	MPICH_PORT,
	SLURM,
	PLAIN,
	LAUNCHERS
};

/* Inner ones first, as launchers are usually nested. */
static const struct launcher {
	const char *rank, *ranks;
	const char *job[2]; /* together they name the job, if they are set */
	const char *local_ranks; /* how many of the ranks are on this machine */
	const char *sign; /* without this the variables are not this launcher's */
} launchers[LAUNCHERS] = {
	[OWN] = { "SHMBELL_RANK", "SHMBELL_RANKS", .job = { "SHMBELL_RUN_ID" } },
	/* The id may be "none", but two jobs cannot share the port. */
	[TORCHRUN] = { "RANK", "WORLD_SIZE", .job = { "TORCHELASTIC_RUN_ID", "MASTER_PORT" },
		       .local_ranks = "LOCAL_WORLD_SIZE", .sign = "TORCHELASTIC_RUN_ID" },
	[OPEN_MPI] = { "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", .job = { "PMIX_NAMESPACE" },
		       .local_ranks = "OMPI_COMM_WORLD_LOCAL_SIZE" },
	[MPICH] = { "PMI_RANK", "PMI_SIZE", .local_ranks = "MPI_LOCALNRANKS" },
	/* With -pmi-port. That sets no size, so it only keeps an outer launcher from standing in. */
	[MPICH_PORT] = { "PMI_ID", "PMI_SIZE", .sign = "PMI_PORT" },
	[SLURM] = { "SLURM_PROCID", "SLURM_NTASKS", .job = { "SLURM_JOB_ID", "SLURM_STEP_ID" } },
	/* Other launchers, and scripts, that follow PyTorch's convention. */
	[PLAIN] = { "RANK", "WORLD_SIZE", .job = { "MASTER_PORT" },
		    .local_ranks = "LOCAL_WORLD_SIZE" },
};

#define for_each_launcher(i, set)                \
	for (int(i) = 0; (i) < LAUNCHERS; (i)++) \
		if ((set) >> (i)&1)

static int first_of(unsigned int set)
{
	return __builtin_ctz(set);
}

static const char *variable(const char *name)
{
	return name ? secure_getenv(name) : NULL;
}

static bool number_in(const char *name, uint64_t *number)
{
	return variable(name) && text_to_number(variable(name), UINT32_MAX, number);
}

static bool same_text(const char *a, const char *b)
{
	return a && b ? !strcmp(a, b) : a == b;
}

/* FNV-1a, which every machine and build computes alike. Never 0. */
static uint64_t hash_text(uint64_t hash, const char *text)
{
	do
		hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
	while (*text++);
	return hash ?: 1;
}

int job_init(struct job *job)
{
	const char *key = variable("SHMBELL_JOB_KEY") ?: "";

	if (strlen(key) > KEY_BYTES)
		return fail(EINVAL, "SHMBELL_JOB_KEY is longer than %d bytes", KEY_BYTES);
	*job = (struct job){ .key = *key ? hash_text(HASH_START, key) : 0 };
	return 0;
}

/* A batch script has the variables of task 0, though no other task runs. */
static bool outside_slurm_step(void)
{
	uint64_t step;

	return variable("SLURM_JOB_ID") &&
	       (!number_in("SLURM_STEP_ID", &step) || step >= SLURM_SPECIAL_STEPS);
}

static unsigned int present(void)
{
	unsigned int set = 0;

	for_each_launcher(i, ~0U)
		if (variable(launchers[i].rank) &&
		    (!launchers[i].sign || variable(launchers[i].sign)))
			set |= 1U << i;
	if (set >> TORCHRUN & 1)
		set &= ~(1U << PLAIN);
	if (set != 1U << SLURM && outside_slurm_step())
		set &= ~(1U << SLURM);
	return set;
}

/* Those of @set that give the same place as launcher @one. */
static unsigned int agreeing(unsigned int set, int one)
{
	unsigned int same = 0;

	for_each_launcher(i, set)
		if (same_text(variable(launchers[i].rank), variable(launchers[one].rank)) &&
		    same_text(variable(launchers[i].ranks), variable(launchers[one].ranks)))
			same |= 1U << i;
	return same;
}

/* Those of @set whose variables a process with @environment did not have as we do. */
static unsigned int set_since(unsigned int set, const struct strings *environment)
{
	unsigned int newer = 0;

	for_each_launcher(i, set) {
		const struct launcher *l = &launchers[i];
		const char *names[] = { l->rank, l->ranks, l->job[0], l->job[1] };

		for (size_t j = 0; j < ARRAY_SIZE(names) && names[j]; j++)
			if (!same_text(variable(names[j]),
				       strings_value(environment, names[j], '=')))
				newer |= 1U << i;
	}
	return newer;
}

/* Those of @set that the nearest ancestor to lack any lacks. All, if the ancestors are hidden. */
static unsigned int set_last(unsigned int set)
{
	struct strings environment;
	unsigned int newer = 0;

	for (pid_t pid = getppid(); !newer && pid && strings_read(pid, "environ", &environment);
	     pid = parent_of(pid)) {
		newer = set_since(set, &environment);
		free(environment.data);
	}
	return newer ?: set;
}

/* @set without those of @suspects that start only one process, unless none would remain. */
static unsigned int drop_single(unsigned int set, unsigned int suspects)
{
	unsigned int rest = set;

	for_each_launcher(i, set & suspects)
		if (same_text(variable(launchers[i].ranks), "1"))
			rest &= ~(1U << i);
	return rest ?: set;
}

/* Whether launcher @inner, which comes first in the table, is usually started by @outer. */
static bool usually_inside(int inner, int outer)
{
	return inner == OWN || inner == TORCHRUN || outer == SLURM;
}

/* Gives the innermost launcher of @set. */
static int innermost(unsigned int set)
{
	int first;

	if (agreeing(set, first_of(set)) == set)
		return first_of(set);
	/* Scripts set RANK=0 and WORLD_SIZE=1 to run PyTorch alone in each rank. */
	set = set_last(drop_single(set, 1U << PLAIN));
	/* If the ancestors do not tell, a launcher of one process is there to start another. */
	set = drop_single(set, ~0U);
	first = first_of(set);
	for_each_launcher(i, set & ~agreeing(set, first))
		if (!usually_inside(first, i))
			return fail(EINVAL,
				    "two launchers disagree, through %s and %s; choose by setting "
				    "SHMBELL_RANK and SHMBELL_RANKS",
				    launchers[first].rank, launchers[i].rank);
	return first;
}

/* MPICH names its job in no variable, but all of a job's proxies have one control port. */
static uint64_t mpich_key(void)
{
	struct strings arguments;
	uint64_t key = 0;

	for (pid_t pid = getppid(); !key && pid && strings_read(pid, "cmdline", &arguments);
	     pid = parent_of(pid)) {
		const char *port = strings_value(&arguments, "--control-port", '\0');

		if (port && strstr(arguments.data, "hydra_pmi_proxy"))
			key = hash_text(HASH_START, port);
		free(arguments.data);
	}
	return key;
}

static uint64_t key_of(int i)
{
	const char *const *job = launchers[i].job;

	if (i == MPICH)
		return mpich_key();
	if (!variable(job[0]))
		return 0;
	return hash_text(hash_text(HASH_START, variable(job[0])), variable(job[1]) ?: "");
}

/* srun sets MPICH's variables too, but for the one that counts a machine's ranks. */
static const char *spread_of(int i, int ranks, bool is_slurm_task)
{
	uint64_t count;

	if (number_in(launchers[i].local_ranks, &count))
		return count < (uint64_t)ranks ? launchers[i].local_ranks : NULL;
	if (i != OWN && is_slurm_task && number_in(SLURM_MACHINES, &count))
		return count > 1 ? SLURM_MACHINES : NULL;
	return NULL;
}

static int read_variable(const char *name, uint64_t least, uint64_t most, int32_t *value)
{
	uint64_t number;

	if (!number_in(name, &number) || number < least || number > most)
		return fail(EINVAL, "%s is '%.100s', and must be a number from %d to %d", name,
			    variable(name), (int)least, (int)most);
	*value = (int32_t)number;
	return 0;
}

static int read_place(int i, int32_t *rank, int32_t *ranks)
{
	const struct launcher *launcher = &launchers[i];

	if (!variable(launcher->ranks))
		return fail(EINVAL, "%s is set, but %s is not%s", launcher->rank, launcher->ranks,
			    i == MPICH_PORT ? "; start mpiexec without -pmi-port" : "");
	if (i == SLURM && outside_slurm_step() && !same_text(variable(launcher->ranks), "1"))
		return fail(EINVAL, "this is a Slurm allocation but no job step, so no other rank "
				    "would come; start the program with srun or 'shmbell run'");
	return read_variable(launcher->ranks, 1, MAX_GROUP_RANKS, ranks) ?:
		       read_variable(launcher->rank, 0, (uint64_t)*ranks - 1, rank);
}

int launcher_place(struct job *job, int32_t *rank, int32_t *ranks)
{
	unsigned int set = present();
	int inner, ret;

	if (variable(launchers[OWN].ranks) && !variable(launchers[OWN].rank))
		return fail(EINVAL, "SHMBELL_RANKS is set, but SHMBELL_RANK is not");
	if (!set) {
		job->alone = true;
		*rank = 0;
		*ranks = 1;
		return 0;
	}
	inner = innermost(set);
	ret = inner < 0 ? inner : read_place(inner, rank, ranks);
	if (ret)
		return ret;
	job->placed = true;
	job->key = job->key ?: key_of(inner);
	/* Several may describe one job, as when a script copies one's variables to another's. */
	set = agreeing(set, inner);
	for_each_launcher(i, set & ~(1U << inner))
		job->key = job->key ?: key_of(i);
	job->spread = spread_of(inner, *ranks, set >> SLURM & 1);
	return 0;
}

void launcher_tell_joined(const char *address, int rank)
{
	const char *text = variable("SHMBELL_RUN_SOCKET");
	const uint8_t bytes[] = { (uint8_t)rank, (uint8_t)(rank >> 8) };
	struct endpoint launcher;
	int fd;

	if (!text || !same_text(address, variable("SHMBELL_ADDRESS")) ||
	    endpoint_parse(text, &launcher))
		return;
	fd = endpoint_connect(&launcher);
	if (fd < 0)
		return;
	send(fd, bytes, sizeof(bytes), MSG_NOSIGNAL);
	private_close(&fd);
}
