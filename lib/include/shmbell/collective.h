/* SPDX-License-Identifier: MIT */
/*
 * More collectives, under the rules that shmbell_barrier() gives. Every rank takes part before any
 * returns. Buffers may overlap only as a call says.
 *
 * A call whose name ends in v takes an uneven size for each rank. Its @offsets say where each rank's
 * bytes lie, and NULL means side by side in rank order. If a giver's size differs from its taker's,
 * all ranks get -EINVAL.
 *
 * A call whose name starts with i gives a request, for the calls of <shmbell/request.h>, and never
 * blocks. Its buffers are the library's until it is complete; its sizes and offsets are copied. A
 * group's collectives complete in the order of their starting, blocking ones included, and one rank's
 * request matches another's blocking call. shmbell_regroup() is the only way to cancel one.
 */
#ifndef SHMBELL_COLLECTIVE_H
#define SHMBELL_COLLECTIVE_H

#include <shmbell/request.h>

#ifdef __cplusplus
extern "C" {
#endif

/* shmbell_barrier() and shmbell_allgather() as requests. */
SHMBELL_API int shmbell_ibarrier(struct shmbell_group *group, struct shmbell_request **request);
SHMBELL_API int shmbell_iallgather(struct shmbell_group *group, const void *mine, size_t bytes,
				   void *all, struct shmbell_request **request);

/* Gather each rank's @bytes into @all, which may hold @mine in its place. */
SHMBELL_API int shmbell_allgatherv(struct shmbell_group *group, const void *mine, size_t bytes,
				   void *all, const size_t *sizes, const size_t *offsets,
				   int64_t timeout_ns);
SHMBELL_API int shmbell_iallgatherv(struct shmbell_group *group, const void *mine, size_t bytes,
				    void *all, const size_t *sizes, const size_t *offsets,
				    struct shmbell_request **request);

/* Copy @bytes at @data from rank @root to all others. */
SHMBELL_API int shmbell_broadcast(struct shmbell_group *group, int root, void *data, size_t bytes,
				  int64_t timeout_ns);
SHMBELL_API int shmbell_ibroadcast(struct shmbell_group *group, int root, void *data, size_t bytes,
				   struct shmbell_request **request);

/*
 * Gather each rank's @bytes into @all on rank @root, where that may hold @mine in its place. The other
 * ranks' @all, @sizes and @offsets are ignored.
 */
SHMBELL_API int shmbell_gather(struct shmbell_group *group, int root, const void *mine,
			       size_t bytes, void *all, int64_t timeout_ns);
SHMBELL_API int shmbell_igather(struct shmbell_group *group, int root, const void *mine,
				size_t bytes, void *all, struct shmbell_request **request);
SHMBELL_API int shmbell_gatherv(struct shmbell_group *group, int root, const void *mine,
				size_t bytes, void *all, const size_t *sizes, const size_t *offsets,
				int64_t timeout_ns);
SHMBELL_API int shmbell_igatherv(struct shmbell_group *group, int root, const void *mine,
				 size_t bytes, void *all, const size_t *sizes,
				 const size_t *offsets, struct shmbell_request **request);

/*
 * Give each rank its @bytes of @all on rank @root, whose @mine may be its place in @all. The other
 * ranks' @all, @sizes and @offsets are ignored.
 */
SHMBELL_API int shmbell_scatter(struct shmbell_group *group, int root, const void *all,
				size_t bytes, void *mine, int64_t timeout_ns);
SHMBELL_API int shmbell_iscatter(struct shmbell_group *group, int root, const void *all,
				 size_t bytes, void *mine, struct shmbell_request **request);
SHMBELL_API int shmbell_scatterv(struct shmbell_group *group, int root, const void *all,
				 const size_t *sizes, const size_t *offsets, void *mine,
				 size_t bytes, int64_t timeout_ns);
SHMBELL_API int shmbell_iscatterv(struct shmbell_group *group, int root, const void *all,
				  const size_t *sizes, const size_t *offsets, void *mine,
				  size_t bytes, struct shmbell_request **request);

/*
 * Give each rank its part of @out, and put what each gives in its part of @in. They may be one
 * buffer, with the same sizes and offsets.
 */
SHMBELL_API int shmbell_alltoall(struct shmbell_group *group, const void *out, size_t bytes_each,
				 void *in, int64_t timeout_ns);
SHMBELL_API int shmbell_ialltoall(struct shmbell_group *group, const void *out, size_t bytes_each,
				  void *in, struct shmbell_request **request);
SHMBELL_API int shmbell_alltoallv(struct shmbell_group *group, const void *out,
				  const size_t *out_sizes, const size_t *out_offsets, void *in,
				  const size_t *in_sizes, const size_t *in_offsets,
				  int64_t timeout_ns);
SHMBELL_API int shmbell_ialltoallv(struct shmbell_group *group, const void *out,
				   const size_t *out_sizes, const size_t *out_offsets, void *in,
				   const size_t *in_sizes, const size_t *in_offsets,
				   struct shmbell_request **request);

#define SHMBELL_INT32 1
#define SHMBELL_UINT32 2
#define SHMBELL_INT64 3
#define SHMBELL_UINT64 4
#define SHMBELL_FLOAT32 5
#define SHMBELL_FLOAT64 6
#define SHMBELL_INT8 7
#define SHMBELL_UINT8 8
#define SHMBELL_INT16 9
#define SHMBELL_UINT16 10
#define SHMBELL_FLOAT16 11 /* this and the next are combined as float32, and rounded once */
#define SHMBELL_BFLOAT16 12
#define SHMBELL_BOOL 13 /* a byte, true unless it is 0. Results are 0 or 1 */

#define SHMBELL_SUM 1 /* integers wrap; for bool it is OR */
#define SHMBELL_MIN 2 /* a NaN on any rank gives a NaN */
#define SHMBELL_MAX 3
#define SHMBELL_PRODUCT 4 /* integers wrap; for bool it is AND */
#define SHMBELL_AVERAGE 5 /* of integers, the exact one rounded towards 0; not for bool */
#define SHMBELL_AND 6 /* these three are bitwise, and not for floats */
#define SHMBELL_OR 7
#define SHMBELL_XOR 8

/*
 * Combine the ranks' @count elements of @type, one by one, into @result, which may be @mine. Floats
 * are rounded to nearest even, whatever mode the thread has set, and on one machine are combined in rank
 * order. Every rank gets the same bits, and so does every run with the ranks placed alike. No buffer
 * needs to be aligned.
 */
SHMBELL_API int shmbell_allreduce(struct shmbell_group *group, const void *mine, size_t count,
				  int type, int operation, void *result, int64_t timeout_ns);
SHMBELL_API int shmbell_iallreduce(struct shmbell_group *group, const void *mine, size_t count,
				   int type, int operation, void *result,
				   struct shmbell_request **request);

/* As shmbell_allreduce(), but only rank @root gets the result. The others' @result is ignored. */
SHMBELL_API int shmbell_reduce(struct shmbell_group *group, int root, const void *mine,
			       size_t count, int type, int operation, void *result,
			       int64_t timeout_ns);
SHMBELL_API int shmbell_ireduce(struct shmbell_group *group, int root, const void *mine,
				size_t count, int type, int operation, void *result,
				struct shmbell_request **request);

/*
 * Combine the ranks' @all as shmbell_allreduce() does, and give each rank in turn @count_each of the
 * elements, or as many as its entry of @counts says. @mine may be @all, or its place in @all.
 */
SHMBELL_API int shmbell_reduce_scatter(struct shmbell_group *group, const void *all,
				       size_t count_each, int type, int operation, void *mine,
				       int64_t timeout_ns);
SHMBELL_API int shmbell_ireduce_scatter(struct shmbell_group *group, const void *all,
					size_t count_each, int type, int operation, void *mine,
					struct shmbell_request **request);
SHMBELL_API int shmbell_reduce_scatterv(struct shmbell_group *group, const void *all,
					const size_t *counts, int type, int operation, void *mine,
					int64_t timeout_ns);
SHMBELL_API int shmbell_ireduce_scatterv(struct shmbell_group *group, const void *all,
					 const size_t *counts, int type, int operation, void *mine,
					 struct shmbell_request **request);

/* As shmbell_allreduce(), but each rank's @result combines only the ranks up to its own. */
SHMBELL_API int shmbell_scan(struct shmbell_group *group, const void *mine, size_t count, int type,
			     int operation, void *result, int64_t timeout_ns);
SHMBELL_API int shmbell_iscan(struct shmbell_group *group, const void *mine, size_t count, int type,
			      int operation, void *result, struct shmbell_request **request);

/* The same for the ranks below its own. Rank 0's @result is ignored, and stays as it is. */
SHMBELL_API int shmbell_exscan(struct shmbell_group *group, const void *mine, size_t count,
			       int type, int operation, void *result, int64_t timeout_ns);
SHMBELL_API int shmbell_iexscan(struct shmbell_group *group, const void *mine, size_t count,
				int type, int operation, void *result,
				struct shmbell_request **request);

#ifdef __cplusplus
}
#endif

#endif /* SHMBELL_COLLECTIVE_H */
