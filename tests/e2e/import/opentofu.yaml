apiVersion: quorate/v1
kind: Cluster
metadata:
  name: prod
spec:
  site: homelab
  distribution: talos
  mode: observe  # change this to `apply` once `quorate plan` shows only what you want
  adopt: true  # remove this once every VM has its mark
  talos:
    version: v1.7.5
    contract: v1.7
    schematic: schematic.yaml
    secrets: secrets.sops.yaml
    patches: [patches/all.unset.yaml]
    controlplanePatches: [patches/controlplane.unset.yaml, patches/controlplane.yaml, patches/controlplane.sops.yaml]
    workerPatches: [patches/worker.unset.yaml]
  kubernetes:
    version: v1.30.3
    endpoint: "https://127.77.1.100:6443"
    cni: none
    kubeProxy: false
    scheduleOnControlPlanes: true
  network:
    subnet: 127.77.1.0/24
    gateway: 127.77.1.1
    bridge: vmbr0
  defaults:
    cores: 8
    memory: 4GiB
    storage: local-zfs
    disk: {size: 20GiB, cache: writethrough}
    tags: [control-plane, k8s]
    proxmox: {serial0: unmanaged}
  nodes:
    ctrl-00: {role: controlplane, host: abel, vmid: 100, address: 127.77.1.100, mac: "BC:24:11:2E:C8:64"}
    ctrl-01:
      role: controlplane
      host: euclid
      vmid: 101
      address: 127.77.1.101
      mac: "BC:24:11:2E:C8:65"
      cores: 4
      pci: [iGPU]
    ctrl-02: {role: controlplane, host: cantor, vmid: 102, address: 127.77.1.102, mac: "BC:24:11:2E:C8:66", cores: 4}
    work-00:
      role: worker
      host: abel
      vmid: 110
      address: 127.77.1.110
      mac: "BC:24:11:2E:C8:6E"
      pci: [iGPU]
      tags: [k8s, worker]
