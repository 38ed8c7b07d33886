# DATA=$PWD USER_ID=$(id -u):$(id -g) docker compose -f docker/compose.yaml run --rm cuda doctor
name: gpuspectral

x-job: &job
  user: ${USER_ID:-1000:1000}
  volumes:
    - ${DATA:?set DATA to the absolute path of the folder with your files}:/data
    - cache:/cache

services:
  cuda:
    <<: *job
    image: gpuspectral:cuda
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
  cpu:
    <<: *job
    image: gpuspectral:cpu
    pull_policy: build
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu

volumes:
  cache:
