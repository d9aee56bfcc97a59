# SPDX-License-Identifier: GPL-2.0

obj-m := shmbell.o shmbell_device.o
obj-$(if $(CONFIG_PCI_MSI),m) += shmbell_ivshmem.o
obj-$(if $(CONFIG_OF_RESERVED_MEM),m) += shmbell_dt.o

shmbell-y := $(addprefix kmod/,bell.o eventfd.o main.o netlink.o observer.o quota.o ram.o rank.o \
	region.o)
shmbell-$(CONFIG_DMA_SHARED_BUFFER) += kmod/dmabuf.o
shmbell_device-y := $(addprefix kmod/device/,device.o header.o run.o)
shmbell_ivshmem-y := kmod/device/ivshmem.o
shmbell_dt-y := kmod/device/dt.o
ccflags-y := -I$(src)/uapi -I$(src)/kmod
