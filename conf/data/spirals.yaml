name: spirals
