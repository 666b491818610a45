# One image for the scorer and for Ray's nodes, which must run the same code.
# From the repository's root: docker build -f deploy/Dockerfile -t softsensor .
FROM python:3.11-slim

# No virtual environment: KubeRay looks for `ray` in a login shell, which resets PATH.
COPY pyproject.toml README.md constraints.txt /src/
COPY softsensor /src/softsensor
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src

RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/softsensor softsensor
USER 10001
WORKDIR /var/lib/softsensor
EXPOSE 9464
CMD ["softsensor", "serve", "/etc/softsensor/softsensor.yaml"]
