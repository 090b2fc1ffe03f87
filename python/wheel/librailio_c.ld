/* Installed as librailio_c.so, for -lrailio_c. A wheel cannot hold the usual symbolic link. */
INPUT(librailio_c.so.1)
