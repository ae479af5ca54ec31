<?xml version="1.0" encoding="UTF-8"?>
<mime-info xmlns="http://www.freedesktop.org/standards/shared-mime-info">
  <mime-type type="application/x-shardscope-workspace">
    <comment>Shardscope workspace</comment>
    <sub-class-of type="text/plain"/>
    <icon name="shardscope"/>
    <glob pattern="*.shardscope"/>
    <magic priority="60">
      <match type="string" offset="0:256" value="shardscope_workspace:"/>
    </magic>
  </mime-type>
  <mime-type type="application/x-paddle-program">
    <comment>PaddlePaddle program</comment>
    <glob pattern="*.pdmodel"/>
  </mime-type>
  <mime-type type="application/x-paddle-checkpoint">
    <comment>PaddlePaddle distributed checkpoint</comment>
    <glob pattern="*.distcp"/>
  </mime-type>
</mime-info>
