<mujoco model="arm">
  <option timestep="0.02" gravity="0 0 0"/>
  <default>
    <joint axis="0 0 1" damping="0.1" armature="0.01"/>
    <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.02" contype="0" conaffinity="0"/>
    <motor ctrlrange="-2 2"/>
  </default>
  <worldbody>
    <body name="upper">
      <joint name="shoulder"/>
      <geom/>
      <body name="lower" pos="0.3 0 0">
        <joint name="elbow"/>
        <geom/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="shoulder_torque" joint="shoulder"/>
    <motor name="elbow_torque" joint="elbow"/>
  </actuator>
</mujoco>
