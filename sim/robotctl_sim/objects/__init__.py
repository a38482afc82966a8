"""The things on the table: generated shapes, pybullet_data's models, and users' meshes."""
