# Runs one pipe, with its state in the volume at /data. docs/running.md says how to use it.

FROM node:24-slim AS build
WORKDIR /source
COPY . .
RUN npm ci --ignore-scripts && npm pack && mv walhouse-*.tgz walhouse.tgz
RUN npm install --prefix /opt/walhouse --ignore-scripts --no-audit --no-fund ./walhouse.tgz

FROM node:24-slim
COPY --from=build /opt/walhouse /opt/walhouse
RUN install -d -o node -g node -m 700 /data
ENV PATH=/opt/walhouse/node_modules/.bin:$PATH WALHOUSE_STATE_DIR=/data
USER node
WORKDIR /data
VOLUME /data
EXPOSE 9477
HEALTHCHECK --interval=60s --timeout=30s --start-period=60s CMD ["walhouse", "status", "--check"]
ENTRYPOINT ["walhouse"]
CMD ["run"]
