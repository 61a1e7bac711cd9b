name: xor
