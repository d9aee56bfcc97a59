/* SPDX-License-Identifier: MIT */
/* One rank's part in any collective, with buffers whose every byte can be checked. */
#ifndef SELFTESTS_TASKS_H
#define SELFTESTS_TASKS_H

#include <stdbool.h>

#include <shmbell/collective.h>

enum kind {
	BARRIER,
	BROADCAST,
	ALLGATHER,
	ALLGATHERV,
	GATHER,
	GATHERV,
	SCATTER,
	SCATTERV,
	ALLTOALL,
	ALLTOALLV,
	/* These add floats of different sizes, so a sum depends on its order. */
	ALLREDUCE,
	REDUCE,
	REDUCE_SCATTER,
	REDUCE_SCATTERV,
	SCAN,
	EXSCAN,
	KINDS
};

enum placing {
	APART,
	READ_ONLY, /* apart, and the input ends at a page that cannot be read */
	IN_PLACE,
	AT_START, /* as IN_PLACE, but a reduce-scatter's result begins where its input does */
	PLACINGS
};

enum shape {
	PACKED, /* some blocks are empty and some short, and there are no offsets */
	STREWN, /* the same, out of order and with gaps */
	LEVEL, /* the sizes of the even call */
};

/* What all ranks are to do. Where the seed is odd, ignored arguments are NULL. */
struct recipe {
	enum kind kind;
	size_t bytes; /* of the longest block; reductions round it up to whole floats */
	int root;
	enum placing placing;
	enum shape shape; /* of an uneven call */
	uint32_t seed;
};

/* The input or the output: one block, or one for each rank. */
struct side {
	char *data;
	bool used;
	int blocks;
	size_t bytes;
	size_t *sizes, *offsets; /* the sizes count floats in a reduction */
};

/* A case may change the arguments before it makes the call. */
struct task {
	struct shmbell_group *g;
	struct recipe recipe;
	int type, operation;
	struct side in, out;
	struct shmbell_request *request;

	char *room, *wanted; /* around the output, and what that is to become */
	size_t room_bytes;
	char *source, *original; /* the same for an input that is apart */
	size_t source_bytes;
};

#define RECIPE(...) (&(struct recipe){ .kind = __VA_ARGS__ })

bool is_uneven(enum kind kind);
bool has_root(enum kind kind);

struct task task_prepare(struct shmbell_group *g, const struct recipe *recipe);
int task_call(struct task *t, int64_t timeout);
/* Make it a request. That spoils the arrays of sizes and offsets, which the library must have copied. */
int task_start(struct task *t);
int task_wait(struct task *t, int64_t timeout);
/* Whether the output, the input and all around them are as they must be at the end. */
bool task_is_right(const struct task *t);
void task_free(struct task *t);
/* Check it and free it. */
void task_finish(struct task *t);

/* All of it, as a blocking call. */
void perform(struct shmbell_group *g, const struct recipe *recipe);
/* Prepare and start it; wait for it and finish it. */
struct task task_begin(struct shmbell_group *g, const struct recipe *recipe);
void task_end(struct task *t);

#endif /* SELFTESTS_TASKS_H */
