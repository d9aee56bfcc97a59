// SPDX-License-Identifier: MIT
/* The work on a frame, which is the same whatever carries it. */
#define CL_TARGET_OPENCL_VERSION 120

#include <CL/cl.h>

#include "pipeline.h"

static const char *source = "kernel void invert(global uint16 *pixels)"
			    "{ pixels[get_global_id(0)] ^= ~0U; }";

static cl_context context;
static cl_command_queue queue;
static cl_kernel kernel;
static uint32_t number; /* of the next frame. A process is one stage of one measurement */

void frame_draw(void *frame, size_t bytes)
{
	uint32_t *pixels = frame, value = number++;

	for (size_t i = 0; i < bytes / sizeof(*pixels); i++)
		pixels[i] = value++;
}

void frame_check(const void *frame, size_t bytes)
{
	uint32_t value = ~number++, wrong = 0;
	const uint32_t *pixels = frame;

	for (size_t i = 0; i < bytes / sizeof(*pixels); i++)
		wrong |= pixels[i] ^ value--;
	if (wrong)
		member_fail("frame %u is wrong", number - 1);
}

static void check(const char *what, cl_int code)
{
	if (code != CL_SUCCESS)
		member_fail("cannot %s: OpenCL error %d", what, code);
}

void *device_open(void)
{
	cl_platform_id platform;
	cl_device_id device;
	cl_program program;
	cl_int code;

	check("find a platform", clGetPlatformIDs(1, &platform, NULL));
	check("find a device", clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL));
	context = clCreateContext(NULL, 1, &device, NULL, NULL, &code);
	check("create a context", code);
	queue = clCreateCommandQueue(context, device, 0, &code);
	check("create a queue", code);
	program = clCreateProgramWithSource(context, 1, &source, NULL, &code);
	check("create the program", code);
	check("build the program", clBuildProgram(program, 1, &device, NULL, NULL, NULL));
	kernel = clCreateKernel(program, "invert", &code);
	check("create the kernel", code);
	return queue;
}

void *device_buffer(void *frame, size_t bytes)
{
	cl_int code;
	cl_mem buffer = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, bytes, frame, &code);

	check("create a buffer", code);
	return buffer;
}

void device_invert(void *buffer, size_t bytes)
{
	size_t items = bytes / FRAME_UNIT;

	check("pass the frame", clSetKernelArg(kernel, 0, sizeof(buffer), &buffer));
	check("start the kernel",
	      clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL));
}

/* A device that shares the memory copies nothing for these two. */
void device_collect(void *buffer, void *frame, size_t bytes)
{
	check("read the frame",
	      clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, bytes, frame, 0, NULL, NULL));
}

void device_supply(void *buffer, const void *frame, size_t bytes)
{
	check("write the frame",
	      clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, bytes, frame, 0, NULL, NULL));
}
