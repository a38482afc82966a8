<robot name="table">
  <link name="top">
    <inertial><mass value="0"/><inertia ixx="0" ixy="0" ixz="0" iyy="0" iyz="0" izz="0"/></inertial>
    <collision><geometry><box size="2 2 0.1"/></geometry></collision>
  </link>
</robot>
