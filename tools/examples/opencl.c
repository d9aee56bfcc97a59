// SPDX-License-Identifier: MIT
/*
 * Three processes and no copy. A camera draws frames in shared memory, a filter has an OpenCL device
 * invert them where they lie, and a checker reads the result. Each slot has a bell, which goes round:
 * camera -> filter -> checker -> camera.
 *
 *	shmbell run -n 3 ./opencl [FRAMES [PIXELS]]
 */
#define CL_TARGET_OPENCL_VERSION 120

#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <CL/cl.h>
#include <shmbell/accel.h>

#define PATIENCE_NS (60 * 1000000000LL)
#define SLOTS 3
#define SLOT_ALIGN 4096 /* enough for any device that can share memory */

enum rank {
	CAMERA,
	FILTER,
	CHECKER,
	RANKS
};

struct slot {
	uint32_t *pixels;
	uint32_t bell;
	const struct shmbell_accel_buffer *buffer;
};

static const char *source = "kernel void invert(global uint *pixels)"
			    "{ pixels[get_global_id(0)] ^= ~0U; }";

static size_t frames = 300, pixels = 2000000;
static struct slot slots[SLOTS];
static cl_command_queue queue;
static cl_kernel kernel;

static void check(int result)
{
	if (result < 0)
		errx(EXIT_FAILURE, "%s", shmbell_last_error());
}

static void check_cl(const char *what, cl_int code)
{
	if (code != CL_SUCCESS)
		errx(EXIT_FAILURE, "cannot %s: OpenCL error %d", what, code);
}

static void film(struct shmbell_group *group)
{
	for (size_t number = 0; number < frames + SLOTS; number++) {
		struct slot *slot = &slots[number % SLOTS];

		check(shmbell_wait(group, slot->bell, NULL, PATIENCE_NS));
		if (number >= frames) /* it only stays until the slots are back */
			continue;
		for (size_t i = 0; i < pixels; i++)
			slot->pixels[i] = (uint32_t)(number + i);
		check(shmbell_ring(group, FILTER, slot->bell));
	}
}

static void open_device(void)
{
	cl_platform_id platform;
	cl_device_id device;
	cl_context context;
	cl_program program;
	cl_int code;

	check_cl("find a platform", clGetPlatformIDs(1, &platform, NULL));
	check_cl("find a device", clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
	context = clCreateContext(NULL, 1, &device, NULL, NULL, &code);
	check_cl("create a context", code);
	queue = clCreateCommandQueue(context, device, 0, &code);
	check_cl("create a queue", code);
	program = clCreateProgramWithSource(context, 1, &source, NULL, &code);
	check_cl("create the program", code);
	check_cl("build the program", clBuildProgram(program, 1, &device, NULL, NULL, NULL));
	kernel = clCreateKernel(program, "invert", &code);
	check_cl("create the kernel", code);
}

/* The held work. The syncs move nothing unless the device works on a copy. */
static int invert(void *context, int result, uint32_t rung)
{
	const struct shmbell_accel_buffer *buffer = ((struct slot *)context)->buffer;

	(void)rung;
	if (result)
		return result;
	check(shmbell_accel_sync(buffer, SHMBELL_ACCEL_TO_DEVICE));
	check_cl("pass the frame", clSetKernelArg(kernel, 0, sizeof(void *), &buffer->handle));
	check_cl("start the kernel",
		 clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &pixels, NULL, 0, NULL, NULL));
	check(shmbell_accel_sync(buffer, SHMBELL_ACCEL_TO_HOST));
	return 0;
}

static void filter(struct shmbell_group *group)
{
	struct shmbell_accel *accel;

	open_device();
	check(shmbell_accel_open(group, SHMBELL_ACCEL_OPENCL, queue, &accel));
	for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
		check(shmbell_accel_wrap(accel, slot->pixels, pixels * sizeof(uint32_t), 0,
					 &slot->buffer));
	for (size_t number = 0; number < frames; number++) {
		struct slot *slot = &slots[number % SLOTS];

		check(shmbell_accel_hold(accel, CAMERA, slot->bell, invert, slot, PATIENCE_NS));
		check(shmbell_accel_ring(accel, CHECKER, slot->bell));
		if (number % 64 == 63) /* steps take memory, so do not run ahead without end */
			check(shmbell_accel_finish(accel, SHMBELL_FOREVER));
	}
	check(shmbell_accel_finish(accel, SHMBELL_FOREVER));
	printf("filter: inverted %zu frames %s\n", frames,
	       slots[0].buffer->flags & SHMBELL_ACCEL_COPY ? "through a copy" : "in place");
	shmbell_accel_close(accel);
}

static void inspect(struct shmbell_group *group)
{
	check(shmbell_ring(group, CAMERA, (1U << SLOTS) - 1));
	for (size_t number = 0; number < frames; number++) {
		struct slot *slot = &slots[number % SLOTS];

		check(shmbell_wait(group, slot->bell, NULL, PATIENCE_NS));
		for (size_t i = 0; i < pixels; i++)
			if (slot->pixels[i] != ~(uint32_t)(number + i))
				errx(EXIT_FAILURE, "pixel %zu of frame %zu is wrong", i, number);
		check(shmbell_ring(group, CAMERA, slot->bell));
	}
	printf("checker: all %zu frames of %zu bytes are right\n", frames,
	       pixels * sizeof(uint32_t));
}

static size_t parse(const char *text, const char *what)
{
	char *end;
	uint64_t number = strtoull(text, &end, 10);

	if (*end || number < 1 || number > 100000000)
		errx(2, "%s must be from 1 to 100000000", what);
	return number;
}

int main(int argc, char **argv)
{
	static void (*const roles[])(struct shmbell_group *) = { film, filter, inspect };
	struct shmbell_config config = { .size = sizeof(config) };
	struct shmbell_group *group;
	size_t stride;
	char *memory;

	if (argc > 3)
		errx(2, "usage: shmbell run -n 3 opencl [FRAMES [PIXELS]]");
	if (argc > 1)
		frames = parse(argv[1], "FRAMES");
	if (argc > 2)
		pixels = parse(argv[2], "PIXELS");
	stride = (pixels * sizeof(uint32_t) + SLOT_ALIGN - 1) / SLOT_ALIGN * SLOT_ALIGN;
	config.common_bytes = SLOTS * stride;
	check(shmbell_join(NULL, &config, &group));
	if (shmbell_ranks(group) != RANKS)
		errx(2, "a camera, a filter and a checker take three ranks");

	memory = shmbell_memory(group, SHMBELL_COMMON, NULL);
	for (unsigned int i = 0; i < SLOTS; i++)
		slots[i] = (struct slot){ (uint32_t *)(memory + i * stride), 1U << i, NULL };
	roles[shmbell_rank(group)](group);
	shmbell_leave(group);
	return EXIT_SUCCESS;
}
