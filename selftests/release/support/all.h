/* SPDX-License-Identifier: MIT */
/* Every installed header. */
#include <linux/shmbell.h>
#include <linux/shmbell_device.h>
#include <shmbell/accel.h>
#include <shmbell/access.h>
#include <shmbell/atomic.h>
#include <shmbell/attach.h>
#include <shmbell/collective.h>
#include <shmbell/descriptor.h>
#include <shmbell/device.h>
#include <shmbell/dmabuf.h>
#include <shmbell/eventfd.h>
#include <shmbell/firmware.h>
#include <shmbell/frame.h>
#include <shmbell/info.h>
#include <shmbell/inspect.h>
#include <shmbell/loan.h>
#include <shmbell/log.h>
#include <shmbell/loop.h>
#include <shmbell/request.h>
#include <shmbell/shmbell.h>
#include <shmbell/smem.h>
#include <shmbell/team.h>
#include <shmbell/telemetry.h>
#include <shmbell/vendor.h>
