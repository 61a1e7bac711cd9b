name: mnist1d
