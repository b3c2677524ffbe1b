<!-- A rough guess at a double pendulum on a bench, for pretraining under wide ranges. -->
<mujoco model="double-pendulum">
  <option timestep="0.002" iterations="2" ls_iterations="2">
    <flag contact="disable" eulerdamp="disable"/>
  </option>
  <default>
    <joint axis="0 1 0" damping="0.01" frictionloss="0.03" armature="0.003"/>
    <geom type="capsule" fromto="0 0 0 0 0 -0.25" size="0.015"/>
    <motor ctrlrange="-1 1"/>
  </default>
  <worldbody>
    <body name="upper">
      <joint name="shoulder"/>
      <inertial pos="0 0 -0.22" mass="0.5" diaginertia="0.002 0.002 0.0002"/>
      <geom/>
      <body name="lower" pos="0 0 -0.25">
        <joint name="elbow"/>
        <inertial pos="0 0 -0.22" mass="0.5" diaginertia="0.002 0.002 0.0002"/>
        <geom/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="tau1" joint="shoulder"/>
    <motor name="tau2" joint="elbow"/>
  </actuator>
</mujoco>
