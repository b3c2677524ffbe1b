<mujoco model="cartpole-swingup">
  <option integrator="RK4" timestep="0.01">
    <flag contact="disable" warmstart="disable"/>
  </option>
  <worldbody>
    <light pos="0 -2 3" dir="0 2 -3"/>
    <camera pos="0 -4.5 0" xyaxes="1 0 0 0 0 1"/>
    <body name="cart">
      <joint name="cart" type="slide" axis="1 0 0" range="-1.8 1.8" damping="0.0005" solreflimit="0.08 1"/>
      <geom type="box" mass="1" size="0.2 0.15 0.1"/>
      <body name="pole">
        <joint name="pole" type="hinge" axis="0 1 0" damping="0.000002"/>
        <geom type="capsule" mass="0.1" size="0.045 0.5" pos="0 0 0.5"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="force" joint="cart" gear="10" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
