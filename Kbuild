# SPDX-License-Identifier: GPL-2.0

obj-m := shmbell.o
shmbell-y := $(addprefix kmod/,bell.o device.o eventfd.o header.o main.o netlink.o observer.o \
	quota.o ram.o rank.o region.o run.o)
shmbell-$(CONFIG_DMA_SHARED_BUFFER) += kmod/dmabuf.o
shmbell-$(CONFIG_OF_RESERVED_MEM) += kmod/dt.o
shmbell-$(CONFIG_PCI_MSI) += kmod/ivshmem.o
ccflags-y := -I$(src)/uapi
