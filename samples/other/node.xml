<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
  <object type="Machine" cpuset="0x0000000f">
    <object type="Package" os_index="0" cpuset="0x0000000f">
      <object type="NUMANode" os_index="0" cpuset="0x0000000f" local_memory="8589934592"/>
      <object type="L3Cache" cpuset="0x0000000f">
        <object type="Core" cpuset="0x00000005"><object type="PU" os_index="0" cpuset="0x00000001"/><object type="PU" os_index="2" cpuset="0x00000004"/></object>
        <object type="Core" cpuset="0x0000000a"><object type="PU" os_index="1" cpuset="0x00000002"/><object type="PU" os_index="3" cpuset="0x00000008"/></object>
      </object>
      <object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0302 [10de:20b0] [10de:134f] a1"/>
    </object>
  </object>
</topology>
