# Writes the files of the folder FROM, as the table tn_gpu_files, to the C file TO.
file(GLOB_RECURSE names RELATIVE ${FROM} ${FROM}/*.cl)
set(table "")
foreach(name ${names})
  file(READ ${FROM}/${name} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND table "    {\"${name}\", \"${bytes}\"},\n")
endforeach()
file(WRITE ${TO} "#include \"backend/gpu/source.h\"\n\n"
                 "const tn_gpu_file tn_gpu_files[] = {\n${table}    {NULL, NULL}};\n")
